"""How much training the default search needs, beside the published methods and other libraries.

It takes over an hour of processor time, and needs both benchmarks' full data in the store. Results
are kept under `outputs/benchmarks`, so an interrupted measurement continues.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import polars as pl

import evoarch
from benchmarks.harness import Measured
from benchmarks.peers import Pymoo
from evoarch.analysis import pareto
from evoarch.config.settings import resolve_job
from evoarch.report.groups import load_groups
from evoarch.report.progressions import Progression
from evoarch_nasbench201.problem import DATASETS
from evoarch_nasbench201.published import PUBLISHED
from evoarch_optuna import Optuna

OUTPUT_DIRECTORY = Path("outputs/benchmarks")
SEED = 1
"""The defaults were tuned on other seeds."""

DEFAULT = "bayesian_evolution"
PEERS = {"tpe": Optuna(sampler="tpe"), "gp": Optuna(sampler="gp"), "pymoo": Pymoo()}
TRADE_OFF = {"name": "nasbench201", "objective": ["valid_acc", "params"]}


def run_search(
    subdirectory: str, algorithm: str, problem: object, **budget: float
) -> evoarch.Result:
    return evoarch.search(
        problem=problem,
        algorithm=PEERS.get(algorithm, algorithm),
        budget=budget,
        repeats=30 if algorithm == "gp" else 300,
        seed=SEED,
        output=OUTPUT_DIRECTORY / subdirectory / algorithm,
        ignore_edits=algorithm != DEFAULT,
    )


def load_progression(result: evoarch.Result, axis: str = "cost") -> Progression:
    return Progression.from_group(load_groups([result.folder])[0][0], axis)


def compute_mean_at(result: evoarch.Result, column: str, axis: str, limit: float) -> float:
    """The mean over runs of a column, for each run's best within `limit`."""
    within = result.history.filter(pl.col(axis) <= limit)
    sign = result.job.problem.objectives[0].sign
    best = (pl.col("objective") * sign).arg_max()
    return within.group_by("run").agg(pl.col(column).get(best))[column].mean()


def search_nasbench201(algorithm: str, dataset: str) -> evoarch.Result:
    return run_search(
        f"nasbench201/{dataset}", algorithm, {"name": "nasbench201", "dataset": dataset}
    )


def measure_nasbench201() -> Iterator[Measured]:
    fractions: dict[str, list[float]] = {"tpe": [], "gp": []}
    for (dataset, (budget, _)), published in zip(
        DATASETS.items(), PUBLISHED["nas_ea_fa_v2", True], strict=True
    ):
        ours = search_nasbench201(DEFAULT, dataset)
        curve = load_progression(ours)
        fraction = curve.compute_time_to_mean(published[0]) / budget
        yield Measured(
            f"{dataset}: share of the budget to V2's {published[0]}", fraction, at_most=1 / 3
        )
        for divisor in (4, 3, 2, 1):
            valid, test = (
                compute_mean_at(ours, c, "cost", budget / divisor)
                for c in ("objective", "ori_test_acc")
            )
            floor = round(published[2] - 0.05, 2) if divisor in (2, 3) else None
            yield Measured(
                f"{dataset}: ori_test_acc at 1/{divisor} of it",
                test,
                floor,
                detail=f"validation {valid:.3f}",
            )
        for peer, peer_fractions in fractions.items():
            theirs = search_nasbench201(peer, dataset)
            final = theirs.runs["objective"].mean()
            peer_fractions.append(
                curve.compute_time_to_mean(final)
                / load_progression(theirs).compute_time_to_mean(final)
            )
            yield Measured(
                f"{dataset}: share of Optuna {peer}'s time to its {final:.2f}",
                peer_fractions[-1],
                at_most=1,
            )
    for peer, peer_fractions in fractions.items():
        yield Measured(
            f"share of Optuna {peer}'s time, geometric mean",
            geometric_mean(peer_fractions),
            at_most=0.5,
        )


def measure_nasbench101() -> Iterator[Measured]:
    ours = run_search("nasbench101", DEFAULT, "nasbench101", cost=400_000)
    theirs = run_search("nasbench101", "nas_ea_fa_v2", "nasbench101", cost=1_000_000)
    for column in ("objective", "test_acc"):
        level = theirs.runs[column].mean()
        seconds = load_progression(ours).compute_time_to_mean(level, column)
        detail = ", ".join(
            f"{compute_mean_at(ours, column, 'cost', s):.3f} at {s:,} s" for s in (200_000, 300_000)
        )
        description = f"{ours.job.problem.about.title}: s to V2's {column} {level:.3f}"
        yield Measured(description, seconds, at_most=200_000, detail=detail)


def measure_trade_off() -> Iterator[Measured]:
    def compute_mean_hypervolume(result: evoarch.Result, evaluations: int) -> float:
        objectives = result.job.problem.objectives
        points = result.history.filter(pl.col("evaluation") <= evaluations)
        return float(
            np.mean(
                pareto.compute_hypervolumes(
                    points, range(300), objectives, pareto.compute_reference_point([], objectives)
                )
            )
        )

    ours = run_search("trade_off", DEFAULT, TRADE_OFF, evaluations=100)
    for peer in ("pymoo", "tpe", "nsga2"):
        level = compute_mean_hypervolume(
            run_search("trade_off", peer, TRADE_OFF, evaluations=200), 200
        )
        needed = next(
            (n for n in range(1, 101) if compute_mean_hypervolume(ours, n) >= level), np.inf
        )
        description = f"accuracy against parameters: evaluations to {peer}'s hypervolume at 200"
        yield Measured(
            description,
            needed,
            at_most=100,
            detail=f"{level:.6g}; ours at 100: {compute_mean_hypervolume(ours, 100):.6g}",
        )


def time_proposals(algorithm: object, evaluations: int, window: int) -> float:
    """Processor seconds for each of the last proposals, on CIFAR-10 as a plain space."""
    space = {f"edge{edge}": {"choice": list("abcde")} for edge in range(6)}
    problem = resolve_job({"problem": "nasbench201"}).problem
    optimizer = evoarch.Optimizer(space, direction="maximize", algorithm=algorithm)
    rng = np.random.default_rng(0)
    for count in range(evaluations):
        if count == evaluations - window:
            start = time.process_time()
        trial = optimizer.ask()
        genotype = np.array([["abcde".index(op) for op in trial.design.values()]])
        optimizer.tell(trial, problem.evaluate(genotype, rng).values["valid_acc"][0])
    return (time.process_time() - start) / window


def measure_proposal_time() -> Iterator[Measured]:
    import torch

    torch.set_num_threads(1)
    ours, theirs = (time_proposals(algorithm, 110, 20) for algorithm in (DEFAULT, PEERS["gp"]))
    detail = f"{ours * 1e3:.1f} ms, {theirs * 1e3:.0f} ms"
    yield Measured(
        "time per proposal at 100 evaluations ÷ Optuna GP's",
        ours / theirs,
        at_most=0.1,
        detail=detail,
    )
    for count in (500, 4000):
        yield Measured(
            f"ms per proposal at {count:,} evaluations", 1e3 * time_proposals(DEFAULT, count, 200)
        )


def measure() -> Iterator[Measured]:
    yield from measure_proposal_time()
    yield from measure_nasbench201()
    yield from measure_nasbench101()
    yield from measure_trade_off()
