"""The search through Optuna and Hydra, and what old results bring after the space has changed.

It needs the runs of `own_networks`, and `uv`, to run Hydra's Optuna sweeper with its old Optuna.
"""

import copy
import dataclasses
import functools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import optuna

from benchmarks.harness import Measured
from benchmarks.suite import ours, peers
from benchmarks.suite.regret import Regret, compute_regrets, load_median_losses, load_runs_by_task
from benchmarks.suite.runs import get_tasks, run_missing
from benchmarks.suite.task import Task
from evoarch.spaces import DeclaredSpace
from evoarch_optuna import Sampler

SEEDS, OLD_RESULTS = 16, 30
APP = """
import time, hydra
from hydra.core.plugins import Plugins

Plugins.instance()
from hydra._internal.core_plugins.basic_launcher import BasicLauncher

launch, gaps, ends = BasicLauncher.launch, [], []

def timed(self, *arguments, **keywords):
    gaps.extend(time.perf_counter() - end for end in ends[-1:])
    jobs = launch(self, *arguments, **keywords)
    ends.append(time.perf_counter())
    return jobs

@hydra.main(version_base=None)
def main(config):
    return (config.x - 0.3) ** 2 + config.n + config.y * config.z

BasicLauncher.launch = timed
main()
print(sum(gaps[20:]) / len(gaps[20:]))
"""
"""It prints the time from the end of one job to the start of the next: the sweeper's own."""
OLD_SWEEPER = ["uv", "run", "--no-project", "--isolated", "--with", "hydra-optuna-sweeper==1.2.0"]


def run_with_sampler(task: Task, seed: int) -> list[float]:
    study = optuna.create_study(sampler=Sampler(ours.FIRST_SEED + seed))
    train = peers.Trainings(task, seed)
    while train.has_budget:
        loss = train(peers.suggest_design(trial := study.ask(), task.space))
        study.tell(trial, loss, optuna.trial.TrialState.FAIL if loss is None else None)
    return train.losses


def measure_sampler() -> Iterator[Measured]:
    """On the tasks that need nothing but a space, which is all that a study can state."""
    selected_tasks = [task for task in get_tasks() if not (task.size or task.problem)]
    run_missing("sampler", run_with_sampler, selected_tasks, range(SEEDS))
    losses = {
        m: {k: np.array(v) for k, v in load_runs_by_task(m).items()} for m in ("sampler", "evoarch")
    }
    for family, methods in compute_regrets(losses, load_median_losses()).items():
        sampler_regret, search_regret = methods.values()
        description = f"{family}: standard errors by which the sampler is behind evoarch.search"
        yield Measured(
            description,
            sampler_regret.compute_lag(search_regret),
            None,
            2,
            f"{sampler_regret} against {search_regret}",
        )


def measure_sweeper() -> Iterator[Measured]:
    def time_per_trial(python: list[str], name: str) -> float:
        arguments = [*python, "app.py", "-m", f"hydra/sweeper={name}", "+n=range(1,9)"]
        arguments += ["hydra.sweeper.n_trials=100", "hydra.sweeper.n_jobs=1"]
        arguments += [f"+{gene}=interval(0,1)" for gene in "xyz"]
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "app.py").write_text(APP)
            done = subprocess.run(arguments, cwd=directory, check=True, capture_output=True)
        return float(done.stdout.split()[-1])

    evoarch_seconds = time_per_trial([sys.executable], "evoarch")
    optuna_seconds = time_per_trial([*OLD_SWEEPER, "python"], "optuna")
    detail = f"{evoarch_seconds * 1e3:.1f} ms against {optuna_seconds * 1e3:.1f} ms"
    yield Measured(
        "own time per trial ÷ Hydra's Optuna sweeper's",
        evoarch_seconds / optuna_seconds,
        None,
        1,
        detail,
    )


def change_space(task: Task, seed: int) -> tuple[dict, dict, dict]:
    """The old space, the value that it fixed, and the new space.

    One gene was fixed at a random value. Another loses a third of its range, at a random end.
    """
    rng = np.random.default_rng(seed)
    numeric = [
        k for k, v in task.space.items() if "float" in v or (isinstance(v, list) and len(v) > 3)
    ]
    added, narrowed = map(str, rng.choice(numeric, 2, replace=False))
    space, new = DeclaredSpace(task.space), copy.deepcopy(task.space)
    fixed = {added: space.design(space.sample(1, rng)[0])[added]}
    if isinstance(gene := new[narrowed], list):
        new[narrowed] = gene[len(gene) // 3 :] if rng.random() < 0.5 else gene[: -(len(gene) // 3)]
    else:
        spaced = np.geomspace if gene.get("log") else np.linspace
        gene["float"] = spaced(*gene["float"], 4)[[0, 2] if rng.random() < 0.5 else [1, 3]].tolist()
    return {name: gene for name, gene in task.space.items() if name != added}, fixed, new


def search_changed_space(kind: str, task: Task, seed: int) -> list[float]:
    """`misleading` old results are those of the old search in reverse order of merit."""
    old_space, fixed, new_space = change_space(task, seed)
    known = None
    if kind != "cold":
        old = (
            ours.search_task(
                dataclasses.replace(task, space=old_space),
                lambda design, context: task.compute_loss(design | fixed, context.seed),
                seed + 1000,
                budget={"evaluations": OLD_RESULTS},
            )
            .history.drop_nulls("objective")
            .sort("objective")
        )
        values = old["objective"].reverse() if kind == "misleading" else old["objective"]
        known = list(zip(map(json.loads, old["genotype"]), values, strict=True))
    new = ours.search_task(
        dataclasses.replace(task, space=new_space),
        lambda design, context: task.compute_loss(design, context.seed),
        seed,
        budget={"evaluations": task.budget},
        known=known,
    )
    return new.history["objective"].fill_null(math.nan).to_list()


def measure_warm_start() -> Iterator[Measured]:
    families = ("TaskSet", "HPOBench", "HPOLib", "gradient boosting")
    selected_tasks, runs = [task for task in get_tasks() if task.family in families], {}
    for kind in ("cold", "warm", "misleading"):
        run_missing(
            kind, functools.partial(search_changed_space, kind), selected_tasks, range(SEEDS)
        )
        runs[kind] = {key: np.array(losses) for key, losses in load_runs_by_task(kind).items()}
    for length, name in ((OLD_RESULTS, f"{OLD_RESULTS} trainings"), (None, "the task's budget")):
        fractions = []
        for key in runs["cold"]:
            best = min(np.nanmin(losses_by_task[key]) for losses_by_task in runs.values())
            cold, warm = (
                Regret.from_losses([(runs[kind][key][:, :length], best, load_median_losses()[key])])
                for kind in ("cold", "warm")
            )
            fractions.append(warm.compute_budget_fraction(cold))
        description = f"tasks of {len(fractions)} on which old results halve {name}"
        detail = " ".join(f"{fraction:.2f}" for fraction in fractions)
        yield Measured(
            description,
            sum(fraction <= 0.5 for fraction in fractions),
            len(fractions) // 2 + 1,
            None,
            detail,
        )
    slowdowns = []
    for family, methods in compute_regrets(runs, load_median_losses()).items():
        cold = methods["cold"]
        slowdowns.append(methods["misleading"].compute_slowdown(cold))
        detail = "; ".join(f"{kind} {regret}" for kind, regret in methods.items())
        yield Measured(
            f"{family}: share of the trainings with old results",
            methods["warm"].compute_budget_fraction(cold),
            detail=detail,
        )
    detail = " ".join(f"{ratio:.2f}" for ratio in slowdowns)
    yield Measured(
        "trainings to a level with misleading ones ÷ with none",
        geometric_mean(slowdowns),
        None,
        1.2,
        detail,
    )


def measure() -> Iterator[Measured]:
    yield from measure_sweeper()
    yield from measure_sampler()
    yield from measure_warm_start()
