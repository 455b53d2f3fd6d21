"""Pareto fronts of histories, and their hypervolumes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from evoarch.arrays import Floats
from evoarch.problem import Objective
from evoarch.storage.columns import get_column_name

if TYPE_CHECKING:
    import polars as pl


def get_objective_columns(objectives: Sequence[Objective]) -> list[str]:
    """Return the name of the result column that holds each objective."""
    return ["objective", *(get_column_name(objective.name) for objective in objectives[1:])]


def filter_feasible(history: "pl.DataFrame", objectives: Sequence[Objective]) -> "pl.DataFrame":
    """Keep the evaluations that have a value for every objective and satisfy the limits."""
    history = history.drop_nulls(get_objective_columns(objectives))
    return history.filter("feasible") if "feasible" in history.columns else history


def compute_front(history: "pl.DataFrame", objectives: Sequence[Objective]) -> "pl.DataFrame":
    """Return each run's non-dominated rows, with the best first objective first."""
    import moocore

    history = filter_feasible(history, objectives)
    if history.is_empty():
        return history
    run_starts = np.flatnonzero(np.diff(history["run"])) + 1
    losses_by_run = np.split(_to_losses(history, objectives), run_starts)
    front = history.filter(np.concatenate(list(map(moocore.is_nondominated, losses_by_run))))
    return front.sort("run", "objective", descending=[False, objectives[0].sign > 0])


def compute_reference_point(
    histories: Iterable["pl.DataFrame"], objectives: Sequence[Objective]
) -> list[float]:
    """Return each objective's `reference`, or if it has none, its worst finite value."""
    max_losses = np.full(len(objectives), -np.inf)
    if any(objective.reference is None for objective in objectives):
        for history in histories:
            losses = _to_losses(filter_feasible(history, objectives), objectives)
            finite_max = losses.max(axis=0, initial=-np.inf, where=losses < np.inf)
            max_losses = np.fmax(max_losses, finite_max)
    return [
        float(-objective.sign * loss) if objective.reference is None else objective.reference
        for objective, loss in zip(objectives, max_losses, strict=True)
    ]


def compute_hypervolumes(
    points: "pl.DataFrame",
    runs: Iterable[int],
    objectives: Sequence[Objective],
    reference: Sequence[float],
) -> list[float]:
    """Compute the hypervolume of each run's `points`. It is 0 for a run that has none."""
    import moocore

    reference_losses = [
        -objective.sign * value for objective, value in zip(objectives, reference, strict=True)
    ]
    volumes = {
        run: float(moocore.hypervolume(_to_losses(rows, objectives), reference_losses))
        for (run,), rows in points.group_by("run")
    }
    return [volumes.get(run, 0.0) for run in runs]


def _to_losses(rows: "pl.DataFrame", objectives: Sequence[Objective]) -> Floats:
    values = rows.select(get_objective_columns(objectives)).to_numpy().astype(float)
    return values * [-objective.sign for objective in objectives]
