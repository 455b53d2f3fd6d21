"""The benchmark as a problem."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evoarch import (
    About,
    Budget,
    Columns,
    Evaluation,
    Genotypes,
    Objective,
    Presets,
    Problem,
    Rng,
    option,
)
from evoarch.data import RecordedTrainings
from evoarch.errors import unknown
from evoarch_benchmarks.nasbench_graph.space import GraphSpace, import_official_package

DATASETS = (
    "cora",
    "citeseer",
    "pubmed",
    "cs",
    "physics",
    "photo",
    "computers",
    "arxiv",
    "proteins",
)
COLUMNS = {
    "valid_acc": ("valid_perf", 100),
    "test_acc": ("perf", 100),
    "latency": ("latency", 1),
    "params": ("para", 1e6),
}
"""For each metric, its name in the official package and the factor that gives our unit."""

VISIBLE_METRICS = ("valid_acc", "latency", "params")
OBJECTIVES = {
    "valid_acc": Objective("valid_acc", "maximize", "%", reference=0),
    "params": Objective("params", "minimize"),
    "latency": Objective("latency", "minimize", "s"),
}
_get_space = functools.cache(GraphSpace)


@functools.lru_cache(maxsize=3)
def _load_table(dataset: str) -> RecordedTrainings:
    records = import_official_package().light_read(dataset)
    columns = {
        name: factor * np.array([record[key] for record in records.values()])
        for name, (key, factor) in COLUMNS.items()
    }
    return RecordedTrainings(
        np.array(list(records)), columns | {"params": columns["params"].round()}
    )


@dataclass
class NasBenchGraph(Problem):
    """26,206 graph neural networks on nine data sets. It needs the `graph` extra."""

    dataset: str = option("cora", ", ".join(DATASETS))
    objective: list[Literal["valid_acc", "params", "latency"]] = option(
        ["valid_acc"], "valid_acc, params, latency, or a list of them"
    )

    presets = Presets(Budget(evaluations=100), options={"paths": {"longest": 3}})
    lanes = 700

    def __post_init__(self) -> None:
        if (name := self.dataset.lower().removeprefix("ogbn-")) not in DATASETS:
            raise unknown("problem.dataset", self.dataset, DATASETS)
        self.dataset = name

    @property
    def space(self) -> GraphSpace:
        return _get_space(self.dataset == "proteins")

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return tuple(OBJECTIVES[name] for name in self.objective)

    @property
    def about(self) -> About:
        return About(
            title=f"NAS-Bench-Graph ({self.dataset})",
            protocol="the recorded mean of three trainings per evaluation; best validation score",
            source="nas-bench-graph 1.4.0",
            space="nasbench_graph" + ("_proteins" if self.dataset == "proteins" else ""),
            scores=("test_acc", "params"),
            test="test_acc",
        )

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        return Evaluation(self.true_values(genotypes))

    def true_values(self, genotypes: Genotypes) -> Columns:
        keys = self.space.keys(genotypes)
        return {name: _load_table(self.dataset).mean(name, keys) for name in VISIBLE_METRICS}

    def held_out_metrics(self, genotypes: Genotypes) -> Columns:
        return {"test_acc": _load_table(self.dataset).mean("test_acc", self.space.keys(genotypes))}

    def architectures(self, measured: bool = False) -> Genotypes:
        return self.space.from_keys(_load_table(self.dataset).keys)

    def fingerprints(self) -> dict[str, str]:
        return {"data": _load_table(self.dataset).fingerprint(*VISIBLE_METRICS)}
