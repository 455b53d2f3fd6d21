"""Generations per second on UNIFORM, beside a plain DEAP (1+1) loop."""

import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from deap import base, creator, tools

import evoarch
from benchmarks.harness import Measured, run_evoarch_command

SIZES = range(12, 101, 8)

creator.create("Level", base.Fitness, weights=(1.0, 1.0))
creator.create("Triple", list, fitness=creator.Level)


def apply_move(triple):
    action, kind = random.randrange(3), random.randrange(3)
    if action == 0:
        triple[kind] += 1
    elif triple[kind]:
        triple[kind] -= 1
        if action == 2:
            triple[(kind + random.randint(1, 2)) % 3] += 1
    return (triple,)


def apply_poisson_moves(triple):
    product = 1.0
    while product > math.exp(-1):  # Knuth's method, which runs 1 + Poisson(1) times
        apply_move(triple)
        product *= random.random()
    return (triple,)


def run_deap_loop(n: int, mutation: str) -> int:
    a, b, c = n // 2, n // 4, n // 4

    def evaluate_triple(triple):
        na, nb, nc = triple
        won = min(na, a + max(0, b - nb)) + min(nb, b)
        return min(nb + nc, b + c), won - max(0, min(nb - b, c - nc))

    toolbox = base.Toolbox()
    toolbox.register("mutate", apply_move if mutation == "local" else apply_poisson_moves)
    toolbox.register("evaluate", evaluate_triple)
    parent = tools.initRepeat(creator.Triple, lambda: random.randint(0, n // 4), 3)
    parent.fitness.values, generations = toolbox.evaluate(parent), 0
    while parent.fitness.values != (b + c, a + b):
        (child,) = toolbox.mutate(toolbox.clone(parent))
        child.fitness.values, generations = toolbox.evaluate(child), generations + 1
        if child.fitness >= parent.fitness:
            parent = child
    return generations


@dataclass
class PluginMutation(evoarch.Mutation):
    """Local mutation as a plugin's author might first write it."""

    def __call__(self, genotypes, rng):
        rows, offspring = np.arange(len(genotypes)), genotypes.copy()
        action, kind = rng.integers(3, size=(2, len(rows)))
        taken = (action > 0) & (genotypes[rows, kind] > 0)
        offspring[rows, kind] += (action == 0).astype(int) - taken
        offspring[rows, (kind + rng.integers(1, 3, len(rows))) % 3] += taken & (action == 2)
        return offspring


def measure_rate(generations) -> float:
    """The best of three, in generations per processor second."""
    rates = []
    for _ in range(3):
        start = time.process_time()
        rates.append(generations() / (time.process_time() - start))
    return max(rates)


def measure_evoarch_rate(n: int, mutation: object, repeats: int) -> float:
    settings = {
        "problem.n": n,
        "mutation": mutation,
        "repeats": repeats,
        "output": False,
        "quiet": True,
    }
    return measure_rate(
        lambda: evoarch.search(problem="uniform", **settings).runs["generations"].sum()
    )


def measure_deap_rate(n: int, mutation: str, repeats: int) -> float:
    return measure_rate(lambda: sum(run_deap_loop(n, mutation) for _ in range(repeats)))


def measure() -> Iterator[Measured]:
    random.seed(0)
    for mutation in ("local", "global"):
        for n, repeats, target in (
            (100, 10_000, 100),
            (12, 10_000, 100),
            (100, 300, None),
            (100, 1, 1),
            (100_000, 1, 1),
        ):
            evoarch_value = measure_evoarch_rate(n, mutation, repeats)
            deap_value = measure_deap_rate(n, mutation, max(30_000 // n, 1))
            detail = f"{evoarch_value:,.0f} against {deap_value:,.0f} a second"
            yield Measured(
                f"{mutation}, n = {n:,}, {repeats:,} repeats: speed-up",
                evoarch_value / deap_value,
                target,
                detail=detail,
            )
    yield Measured(
        "a plugin's mutation, n = 100, 10,000 repeats: speed-up",
        measure_evoarch_rate(100, PluginMutation, 10_000) / measure_deap_rate(100, "local", 300),
        100,
    )

    start = time.process_time()
    for mutation, n, _ in (
        (m, n, i) for m in ("local", "global") for n in SIZES for i in range(200)
    ):
        run_deap_loop(n, mutation)
    deap_value = (time.process_time() - start) * 10_000 / 200
    evoarch_value = run_evoarch_command("-m", "experiment=uniform_runtime").seconds
    detail = f"{evoarch_value:.1f} s with the report; the peer is scaled up from 200 runs"
    yield Measured(
        "the whole experiment from the command line: speed-up",
        deap_value / evoarch_value,
        20,
        detail=detail,
    )
    short, long = (
        run_evoarch_command("problem=uniform", f"problem.n={n}").megabytes for n in (1000, 100_000)
    )
    yield Measured(
        "peak memory with 100 times the generations ÷ without", long / short, at_most=1.02
    )
