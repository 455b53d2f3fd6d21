"""The default search on the suite of real tasks, beside Optuna, SMAC3 and random search.

It takes about four hours of processor time, most of them SMAC3's, and continues if interrupted.
"""

import functools
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import Measured
from benchmarks.suite import ours, peers
from benchmarks.suite.regret import compute_regrets, load_median_losses, load_runs_by_task
from benchmarks.suite.runs import TUNING, get_tasks, run_missing

SEEDS = {"evoarch": 30, "random": 30, "tpe": 30, "gp": 10, "smac": 6}


def compare_methods() -> Iterator[Measured]:
    losses = {m: {key: np.array(runs) for key, runs in load_runs_by_task(m).items()} for m in SEEDS}
    fractions = {peer: [] for peer in SEEDS if peer != "evoarch"}
    for family, methods in compute_regrets(losses, load_median_losses()).items():
        evoarch_regret = methods.pop("evoarch")
        for peer, peer_regret in methods.items():
            fraction = evoarch_regret.compute_budget_fraction(peer_regret)
            fractions[peer] += [] if family in TUNING else [fraction]
            detail = f"{evoarch_regret} against {peer_regret}; "
            detail += f"its final mean at {fraction:.2f} of the budget"
            description = f"{family}: standard errors behind {peer}"
            yield Measured(
                description, evoarch_regret.compute_lag(peer_regret), at_most=2, detail=detail
            )
    for peer, peer_fractions in fractions.items():
        description = f"untuned families: share of the trainings to {peer}'s final mean"
        yield Measured(description, geometric_mean(peer_fractions), at_most=0.5)


def measure() -> Iterator[Measured]:
    for method, seeds in SEEDS.items():
        run = ours.run_task if method == "evoarch" else functools.partial(peers.run_task, method)
        run_missing(method, run, get_tasks(), range(seeds))
    yield from compare_methods()
