"""The baselines beside their published figures, and the default beside them on NAS-Bench-Graph.

It needs both benchmarks' full data in the store, and keeps its results under `outputs/benchmarks`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import evoarch
from benchmarks.harness import Measured, run_evoarch_command
from evoarch.report.groups import load_groups
from evoarch.report.options import ReportOptions
from evoarch.report.panels import build_panels
from evoarch_nasbench201.problem import NasBench201

OUTPUT_DIRECTORY = Path("outputs/benchmarks")
DEFAULT, EVALUATIONS = "bayesian_evolution", 100

# Test errors on the official NAS-Bench-101 after 150 noise-free evaluations, from White et al.'s
# BANANAS paper as reprinted in doi:10.1038/s41598-025-94187-8. Its regularized evolution has 30
# members and tournaments of 10.
TEST_ERRORS = {
    "random_search": (6.341, {}),
    "regularized_evolution": (6.109, {"algorithm.population": 30, "selection.size": 10}),
    "reinforce": (6.436, {}),
    "optuna": (6.415, {}),
    "local_search": (5.932, {}),
    "bananas": (5.923, {}),
    DEFAULT: (None, {}),
}


# The other three variants of local search, two of which are stronger than its default.
LOCAL_SEARCH_VARIANTS = {
    "local_search_first_continue": {"name": "local_search", "at_optimum": "continue"},
    "local_search_best_restart": {"name": "local_search", "move": "best"},
    "local_search_best_continue": {
        "name": "local_search",
        "move": "best",
        "at_optimum": "continue",
    },
}


def measure_nasbench101() -> Iterator[Measured]:
    variants = dict.fromkeys(LOCAL_SEARCH_VARIANTS, (None, {}))
    for name, (published, settings) in (TEST_ERRORS | variants).items():
        runs = evoarch.search(
            problem={"name": "nasbench101", "noise_free": True},
            algorithm=LOCAL_SEARCH_VARIANTS.get(name, name),
            budget={"evaluations": 150},
            repeats=100,
            output=OUTPUT_DIRECTORY / "published_101" / name,
            **settings,
        ).runs
        detail = f"± {runs['test_acc'].std() / 10:.3f} (standard error); published: {published}"
        yield Measured(f"{name}: test error", 100 - runs["test_acc"].mean(), detail=detail)


@dataclass
class TwelveEpochs(evoarch.Problem):
    """Dong and Yang's protocol: a search sees only the 12-epoch results."""

    objectives = (evoarch.Objective("valid_acc"),)

    def __post_init__(self):
        self.benchmark = NasBench201(fidelities=[12, 200])
        self.space = self.benchmark.space

    def evaluate(self, genotypes, rng):
        evaluations = [self.benchmark.learning_curve(genotype, 12, rng) for genotype in genotypes]
        values = np.concatenate([evaluation.values["valid_acc"] for evaluation in evaluations])
        return evoarch.Evaluation(
            {"valid_acc": values}, np.concatenate([p.cost for p in evaluations])
        )

    def held_out_metrics(self, genotypes):
        return self.benchmark.held_out_metrics(genotypes)


def measure_nasbench201() -> Iterator[Measured]:
    """The figures are those of the NAS-Bench-201 paper's table 5, over 500 runs."""
    for name, published in (("reinforce", "93.85 ± 0.37"), ("random_search", "93.70 ± 0.36")):
        settings = {"budget": {"cost": 12_000}, "cache": False, "repeats": 500, "output": False}
        tests = evoarch.search(problem=TwelveEpochs(), algorithm=name, **settings).runs["test_acc"]
        detail = f"± {tests.std():.2f}; published: {published}"
        yield Measured(f"{name}: CIFAR-10 test accuracy at 12,000 s", tests.mean(), detail=detail)


def measure_nasbench_graph() -> Iterator[Measured]:
    directory = (OUTPUT_DIRECTORY / "nas_comparison").absolute()
    run_evoarch_command("-m", "experiment=nas_comparison", f"output={directory}")
    panels = build_panels(load_groups([directory])[0], ReportOptions())
    panels = [panel for panel in panels if panel.first.settings["problem"] == "nasbench_graph"]
    for name in (name for name in panels[0].groups if name != DEFAULT):
        fractions = [
            panel.progressions[DEFAULT].compute_time_to_mean(panel.finals[name].mean())
            / EVALUATIONS
            for panel in panels
        ]
        yield Measured(
            f"share of the evaluations to {name}'s final mean; never counts as 1",
            geometric_mean(np.minimum(fractions, 1)),
            at_most=0.5,
            detail=" ".join(f"{fraction:.2f}" for fraction in fractions),
        )


def measure() -> Iterator[Measured]:
    yield from measure_nasbench_graph()
    yield from measure_nasbench101()
    yield from measure_nasbench201()
