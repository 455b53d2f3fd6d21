"""Every algorithm on every problem, small and ten times as large; the classic view; loading.

It needs NAS-Bench-101 in the data store.
"""

import random
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash
from deap import algorithms, tools

import evoarch
from benchmarks import hpo_tables
from benchmarks import plain_nasbench201 as deap_baseline
from benchmarks.harness import Measured, measure_cpu_seconds
from evoarch.config.registry import BUILT_IN, get_registry

GENES = {f"x{n}": evoarch.Float(0, 1) for n in range(6)} | {"kind": list("abcd"), "depth": range(9)}


def build_manual_toolbox():
    def evaluate_individual(individual):
        return (random.choice(deap_baseline.TRAININGS[deap_baseline.CLASS[tuple(individual)]])[0],)

    deap_baseline.toolbox.register("evaluate", evaluate_individual)
    deap_baseline.toolbox.register("mate", tools.cxUniform, indpb=0.5)
    deap_baseline.toolbox.register(
        "select", lambda members, k: tools.selTournament(members, k, max(1, len(members) // 5))
    )
    return deap_baseline.toolbox


def measure_classic_toolbox() -> Iterator[Measured]:
    for size, generations in ((20, 200), (200, 50)):
        evoarch_seconds, manual_seconds = (
            measure_cpu_seconds(
                lambda t=toolbox, n=size, g=generations: algorithms.eaSimple(
                    t.population(n=n), t, 0.5, 0.5, g, verbose=False
                )
            )
            for toolbox in (evoarch.toolbox(), build_manual_toolbox())
        )
        yield Measured(
            f"eaSimple, population {size}: the classic view ÷ a hand-written toolbox",
            evoarch_seconds / manual_seconds,
            at_most=2,
        )


def time_per_evaluation(problem: object, algorithm: str, count: int) -> float:
    budget, start = {"evaluations": count, "generations": 20 * count}, time.process_time()
    result = evoarch.search(
        problem=problem, algorithm=algorithm, budget=budget, output=False, quiet=True
    )
    return (time.process_time() - start) / result.runs["evaluations"][0]


def measure_all_pairs(directory: Path) -> Iterator[Measured]:
    function = {
        "name": "function",
        "objective": lambda design: design["x0"] - design["x1"] ** 2,
        "space": GENES,
    }
    problems = {
        "nasbench201": "nasbench201",
        "nasbench101": "nasbench101",
        "uniform": {"name": "uniform", "n": 4000},
        "table": hpo_tables.build_problems("hpobench", directory)["car"],
        "function": function | {"direction": "maximize"},
    }
    names = [
        name
        for name, entry in get_registry().entries["algorithm"].items()
        if entry.package == BUILT_IN and name != "population_based_training"
    ]
    for title, problem in problems.items():
        for algorithm in sorted(names):
            times = [time_per_evaluation(problem, algorithm, count) for count in (12, 100, 1000)]
            detail = f"{times[1] * 1e3:.2f} at 100"
            yield Measured(
                f"{algorithm} on {title}: ms per evaluation at 1,000", times[2] * 1e3, detail=detail
            )


def measure_loading(directory: Path) -> Iterator[Measured]:
    for repeats in (300, 3000):
        settings = {
            "algorithm": "random_search",
            "repeats": repeats,
            "output": directory / str(repeats),
            "quiet": True,
        }
        running = measure_cpu_seconds(lambda s=settings: evoarch.search(**s), 1)
        again = measure_cpu_seconds(lambda s=settings: evoarch.search(**s))
        reading = measure_cpu_seconds(lambda s=settings: evoarch.load(s["output"], "history"))
        detail = f"running takes {running:.2f} s, and finding it finished {again:.2f} s"
        yield Measured(f"s to load the history of {repeats:,} repeats", reading, detail=detail)


def measure_captured_arrays() -> Iterator[Measured]:
    """Measure what hashing 1 GB of captured arrays adds to a search with an output directory."""

    def run_search(rows: int) -> None:
        data = arrays[:rows]
        with tempfile.TemporaryDirectory() as directory:
            settings = {"direction": "minimize", "budget": {"evaluations": 3}, "output": directory}
            evoarch.search(lambda d: data[0, d["x"]], {"x": range(9)}, quiet=True, **settings)

    arrays = np.random.default_rng(0).random((125_000, 1000))
    added = measure_cpu_seconds(lambda: run_search(len(arrays))) - measure_cpu_seconds(
        lambda: run_search(1)
    )
    one_pass = measure_cpu_seconds(lambda: xxhash.xxh3_128(arrays).digest())
    detail = f"{added:.2f} s against {one_pass:.2f} s"
    yield Measured(
        "1 GB of captured arrays ÷ one pass of the hash", added / one_pass, None, 2, detail
    )
    tracemalloc.start()
    run_search(len(arrays))
    yield Measured("MB allocated meanwhile", tracemalloc.get_traced_memory()[1] / 1e6, at_most=10)
    tracemalloc.stop()


def measure() -> Iterator[Measured]:
    yield from measure_captured_arrays()
    yield from measure_classic_toolbox()
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_loading(Path(directory))
        yield from measure_all_pairs(Path(directory))
