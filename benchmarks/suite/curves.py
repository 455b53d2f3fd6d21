"""The tasks with learning curves, and other libraries' early stopping on them.

A run is a list of its complete trainings: the steps spent by then, and the loss.
"""

import dataclasses
import functools
import itertools
import math
import tempfile

import numpy as np
import optuna
import polars as pl

from benchmarks.suite import peers
from benchmarks.suite.recorded import DATA
from benchmarks.suite.regret import load_median_losses
from benchmarks.suite.runs import get_tasks
from benchmarks.suite.task import Task
from evoarch_nasbench201.space import CellSpace

TRAININGS = 20
"""The budget is the steps of this many whole trainings."""

STEPS = {"TaskSet": 50, "perceptrons": 12, "convolutional nets": 12, "gradient boosting": 10}
PRUNERS = {
    "tpe": lambda steps: optuna.pruners.NopPruner(),
    "tpe+median": lambda steps: optuna.pruners.MedianPruner(),
    "tpe+halving": lambda steps: optuna.pruners.SuccessiveHalvingPruner(),
    "tpe+hyperband": lambda steps: optuna.pruners.HyperbandPruner(1, steps),
}


def create_cell_curve_task() -> Task:
    """The 200 cells whose curves are public. A design is answered with the nearest of them."""
    table = pl.read_parquet(DATA / "nasbench201_curves.parquet").sort("arch_index", "epoch")
    space = CellSpace()
    listed = space.parse(table.filter(epoch=1)["arch"].to_list())
    errors = 100 - table["valid_acc_mean"].to_numpy().reshape(len(listed), -1)

    def find_nearest_cell(design):
        return int((listed != [design[gene.name] for gene in space.genes]).sum(axis=1).argmin())

    genes = {gene.name: {"choice": list(range(gene.size))} for gene in space.genes}
    return Task(
        "200 cells", "cifar10", genes, lambda d, seed: errors[find_nearest_cell(d)].tolist()
    )


@functools.cache
def get_curve_tasks() -> list[tuple[Task, int]]:
    """Each with the steps of a whole training."""
    return [
        *((task, STEPS[task.family]) for task in get_tasks() if task.family in STEPS),
        (create_cell_curve_task(), 200),
    ]


def run_with_pruner(task: Task, steps: int, method: str, seed: int) -> list[tuple[int, float]]:
    """As in `peers`, a design that is too large or was tried before costs nothing."""
    study = optuna.create_study(
        sampler=peers.create_sampler("tpe", seed),
        pruner=PRUNERS[method](steps),
        study_name=str(seed),
    )
    run, spent, tried, free_count, evaluator = [], 0, {}, 0, peers.Trainings(task, seed)
    while spent < TRAININGS * steps:
        if free_count >= peers.FREE_IN_A_ROW:
            study.enqueue_trial(evaluator.sample_allowed_parameters())
        design = peers.suggest_design(trial := study.ask(), task.space)
        loss = math.nan
        pruned = False
        free_count = free_count + 1
        new = (key := task.key(design)) not in tried and task.is_allowed(design)
        values = task.curve(design, 1000 * seed + trial.number) if new else tried.get(key, ())
        tried[key] = []
        for step, loss in enumerate(values, 1):
            tried[key].append(loss)
            trial.report(loss, step)
            if pruned := step < steps and (
                trial.should_prune() or (not new and step == len(values))
            ):
                break
        if new:
            spent, free_count = spent + len(tried[key]), 0
        if pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            run += [(spent, float(loss))] if new and math.isfinite(loss) else []
            study.tell(trial, loss if math.isfinite(loss) else math.inf)
    return run


def run_with_dehb(task: Task, steps: int, seed: int) -> list[tuple[int, float]]:
    """A design that is promoted goes on from its checkpoint, and pays only for its new steps."""
    import ConfigSpace
    import dehb

    space = ConfigSpace.ConfigurationSpace(seed=seed)
    space.add([gene for gene, _ in peers.iterate_hyperparameters(task.space)])
    run, spent, started = [], 0, {}
    with tempfile.TemporaryDirectory() as directory:
        optimizer = dehb.DEHB(
            cs=space,
            min_fidelity=1,
            max_fidelity=steps,
            n_workers=1,
            seed=seed,
            output_path=directory,
            save_freq="end",
            log_level="ERROR",
        )
        while spent < TRAININGS * steps:
            job = optimizer.ask()
            values = {
                k: v.item() if hasattr(v, "item") else v for k, v in dict(job["config"]).items()
            }
            design = peers.suggest_design(optuna.trial.FixedTrial(values), task.space)
            losses = [math.nan]
            if task.is_allowed(design):
                if (key := task.key(design)) not in started:
                    started[key] = iter(task.curve(design, 1000 * seed + len(started))), []
                (rest, losses), requested_steps = started[key], round(job["fidelity"])
                new = list(itertools.islice(rest, max(requested_steps - len(losses), 0)))
                losses += new
                spent += len(new)
                if new and len(losses) == steps and math.isfinite(losses[-1]):
                    run.append((spent, float(losses[-1])))
                losses = losses[:requested_steps]
            loss = losses[-1] if math.isfinite(losses[-1]) else 1e9
            optimizer.tell(job, {"fitness": loss, "cost": 1})
    return run


def run_peer(task: Task, steps: int, method: str, seed: int) -> list[tuple[int, float]]:
    return (
        run_with_dehb(task, steps, seed)
        if method == "dehb"
        else run_with_pruner(task, steps, method, seed)
    )


def create_deceptive_task(task: Task, kind: str, steps: int = 20) -> Task:
    """Made-up curves that end in a task's real loss. Before that they are `noise`, or `mislead`:
    the better a design ends, the worse it starts, and the curves cross at three quarters."""
    median_loss = load_median_losses()[task.family, task.name]

    def compute_curve(design, seed):
        loss, rng = task.compute_loss(design, seed), np.random.default_rng(seed)
        remaining_fraction = np.linspace(1, 0, steps)
        if kind == "noise":
            return np.where(
                remaining_fraction > 0, median_loss * rng.lognormal(remaining_fraction, 0.3), loss
            ).tolist()
        return (
            median_loss * (1 + remaining_fraction)
            + (loss - median_loss)
            * (1 - 4 * remaining_fraction)
            * np.where(remaining_fraction > 0.25, 0.2, 1)
        ).tolist()

    return dataclasses.replace(task, family=kind, curve=compute_curve)
