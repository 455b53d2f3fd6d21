"""The (1+1) on OneMax and LeadingOnes, beside theory and a plain DEAP loop."""

import math
import random
import time
from collections.abc import Iterator

from deap import base, creator, tools

import evoarch
from benchmarks.harness import Measured

N, REPEATS = 100, 1000
THEORY = {
    # Hwang, Panholzer, Rolin, Tsai and Chen (2018), up to O(log n / n).
    "onemax": math.e * (N + 0.5) * math.log(N) - 1.89254 * N + 0.59790,
    # Böttcher, Doerr and Neumann (2010), exactly.
    "leading_ones": N**2 / 2 * ((1 - 1 / N) ** (1 - N) - (1 - 1 / N)),
}
FITNESS = {"onemax": sum, "leading_ones": lambda bits: [*bits, 0].index(0)}

creator.create("Ones", base.Fitness, weights=(1.0,))
creator.create("Bits", list, fitness=creator.Ones)


def run_deap_loop(problem: str, clone) -> int:
    parent, generations = tools.initRepeat(creator.Bits, lambda: random.randint(0, 1), N), 0
    parent.fitness.values = (FITNESS[problem](parent),)
    while parent.fitness.values != (N,):
        (child,) = tools.mutFlipBit(clone(parent), 1 / N)
        child.fitness.values, generations = (FITNESS[problem](child),), generations + 1
        if child.fitness >= parent.fitness:
            parent = child
    return generations


def measure() -> Iterator[Measured]:
    random.seed(0)
    for problem, expected in THEORY.items():
        settings = {"problem": {"name": problem, "n": N}, "output": False, "quiet": True}
        start = time.process_time()
        generations = evoarch.search(**settings, repeats=REPEATS).runs["generations"]
        evoarch_rate = generations.sum() / (time.process_time() - start)
        yield Measured(
            f"{problem}: standard errors from theory",
            abs(generations.mean() - expected) / generations.std() * REPEATS**0.5,
            at_most=4,
            detail=f"{generations.mean():,.1f} against {expected:,.1f}",
        )
        for name, clone, target in (
            ("DEAP's clone", base.Toolbox().clone, 30),
            ("a shallow copy", creator.Bits, None),
        ):
            start = time.process_time()
            deap_rate = sum(run_deap_loop(problem, clone) for _ in range(10))
            deap_rate /= time.process_time() - start
            yield Measured(
                f"{problem}: speed-up over a loop with {name}", evoarch_rate / deap_rate, target
            )
