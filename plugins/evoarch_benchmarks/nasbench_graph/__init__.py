"""NAS-Bench-Graph (Qin et al., 2022), from its authors' package. It needs the `graph` extra."""

import evoarch
from evoarch_benchmarks.nasbench_graph.problem import NasBenchGraph
from evoarch_benchmarks.nasbench_graph.space import GraphSpace


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"nasbench_graph": NasBenchGraph}


@evoarch.hookimpl
def evoarch_register_spaces() -> dict[str, object]:
    return {"nasbench_graph": GraphSpace, "nasbench_graph_proteins": lambda: GraphSpace(True)}
