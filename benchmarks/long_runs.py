"""The default search on COCO's unimodal functions beside CMA-ES, and its own time and memory."""

import sys
import time
from collections.abc import Iterator

import cmaes
import cocoex
import numpy as np
import optuna

import evoarch
from benchmarks.harness import Measured, run_command
from benchmarks.suite import peers
from benchmarks.suite.task import log_scale

EVALUATIONS, SOLVED = 600, 1e-8
UNIMODAL = (1, 2, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14)
INSTANCES = (1, 2, 3)
"""The refinement was tuned on other instances, in 5 and 10 dimensions."""

LAYERS = {
    "layers": {"repeat": [1, 4], "of": {"width": log_scale(8, 256), "kind": list("abc")}},
    "rate": log_scale(1e-4, 1.0),
}
WIDE = """
import evoarch
for values in (range(1000), [str(n) for n in range(1000)]):
    space, budget = {f"g{n}": values for n in range(100)}, {"evaluations": 60}
    loss = lambda design: sum(map(int, design.values()))
    evoarch.search(loss, space, direction="minimize", budget=budget, output=False, quiet=True)
"""


def run_evoarch(function: cocoex.BareProblem, seed: int) -> float:
    result = evoarch.search(
        lambda design: float(function(np.array(list(design.values())))),
        {f"x{n}": evoarch.Float(-5, 5) for n in range(function.dimension)},
        direction="minimize",
        budget={"evaluations": EVALUATIONS},
        seed=seed,
        output=False,
        quiet=True,
    )
    return result.runs["objective"][0]


def run_cma_es(function: cocoex.BareProblem, seed: int) -> float:
    """From the centre, with a sixth of the range as its step, as in Optuna's sampler."""
    bounds, values = np.array([[-5, 5]] * function.dimension), []
    optimizer = cmaes.CMA(np.zeros(function.dimension), 10 / 6, bounds, seed=seed)
    while len(values) < EVALUATIONS:
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        values += map(function, points)
        optimizer.tell(list(zip(points, values[-len(points) :], strict=True)))
    return min(values[:EVALUATIONS])


def measure_coco(dimension: int) -> Iterator[Measured]:
    def compute_mean_log_gap(method, number: int) -> float:
        functions = [cocoex.BareProblem("bbob", number, dimension, n) for n in INSTANCES]
        gaps = [method(f, seed) - f.best_value() for seed, f in enumerate(functions)]
        return float(np.log10(np.maximum(gaps, SOLVED)).mean())

    evoarch_gaps, cma_gaps = (
        np.array([compute_mean_log_gap(m, number) for number in UNIMODAL])
        for m in (run_evoarch, run_cma_es)
    )
    detail = " ".join(
        f"f{n} {a:.1f}/{b:.1f}" for n, a, b in zip(UNIMODAL, evoarch_gaps, cma_gaps, strict=True)
    )
    description = f"{dimension} dimensions: log10 of the gap to the optimum, less CMA-ES's"
    yield Measured(description, (evoarch_gaps - cma_gaps).mean(), at_most=0, detail=detail)


def compute_loss(design: dict) -> float:
    widths = np.log([layer["width"] for layer in design["layers"]])
    return np.log(design["rate"] / 0.003) ** 2 / 10 + 1 / widths.sum()


def measure_proposal_time(trainings: int = 60) -> Iterator[Measured]:
    import torch

    torch.set_num_threads(1)
    study = optuna.create_study(sampler=peers.create_sampler("gp", 0))
    study.optimize(lambda trial: compute_loss(peers.suggest_design(trial, LAYERS)), 12)
    start = time.process_time()
    study.optimize(lambda trial: compute_loss(peers.suggest_design(trial, LAYERS)), trainings - 12)
    optuna_seconds = (time.process_time() - start) / (trainings - 12)

    def sum_widths(design: dict) -> int:
        return sum(layer["width"] for layer in design["layers"])

    for name, settings in {
        "no rule": {},
        "a valid rule": {"valid": lambda design: sum_widths(design) <= 150},
        "a limit on describe": {"describe": lambda d: {"n": sum_widths(d)}, "limits": {"n": 150}},
    }.items():
        optimizer = evoarch.Optimizer(LAYERS, direction="minimize", **settings)
        for count in range(trainings):
            start = time.process_time() if count == 12 else start
            optimizer.tell(trial := optimizer.ask(), compute_loss(trial.design))
        evoarch_seconds = (time.process_time() - start) / (trainings - 12)
        detail = f"{evoarch_seconds * 1e3:.1f} ms against {optuna_seconds * 1e3:.0f} ms"
        yield Measured(
            f"time per proposal with {name} ÷ Optuna GP's",
            evoarch_seconds / optuna_seconds,
            None,
            0.1,
            detail,
        )


def measure() -> Iterator[Measured]:
    yield from measure_proposal_time()
    peak = run_command(sys.executable, "-c", WIDE).megabytes
    yield Measured("MB for a hundred genes of 1,000 values", peak, at_most=400)
    for dimension in (3, 8):
        yield from measure_coco(dimension)
