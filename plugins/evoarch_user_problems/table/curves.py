"""A table's rows as the points of learning curves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from evoarch import Columns, Floats, Ints, Mask
from evoarch.data import RecordedTrainings

FIRST_ROW, STEP_COUNT = "\0first", "\0steps"
LENGTH_TOLERANCE = 0.05
"""The relative error of a curve length that follows from a gene, as batches are rounded."""


class Curves(NamedTuple):
    """The learning curves of one fidelity."""

    trainings: RecordedTrainings
    """Each training's final values, its total cost, and its range of rows in `points`."""

    points: Columns
    has_cumulative_cost: bool
    truncated_count: int

    def get_curve(self, training_index: int, name: str) -> Floats:
        """Return the values of the column `name` at each step of one training."""
        start = self.trainings.columns[FIRST_ROW][training_index]
        step_count = self.trainings.columns[STEP_COUNT][training_index]
        return self.points[name][start : start + step_count]


def build_curves(
    keys: Ints,
    steps: Floats,
    columns: Columns,
    cost_name: str | None,
    numeric_genes: Sequence[Floats],
    min_steps: int | None,
) -> Curves:
    """Group rows into trainings. The nth row with a design and step belongs to its nth training.

    A truncated training is dropped if its design has a complete one, and otherwise ends in NaN.

    Args:
        keys: The key of each row's design.
        steps: Each row's step.
        columns: The metrics and the cost.
        cost_name: The name of the cost column, if there is one.
        numeric_genes: The columns of the numeric genes, one of which may set a curve's length.
        min_steps: The number of rows of a complete curve, or None to infer it.
    """
    rows = pl.DataFrame({"key": keys, "step": steps}).with_row_index("row")
    rows = rows.with_columns(training=pl.int_range(pl.len()).over("key", "step"))
    rows = rows.sort("key", "training", "step")
    order = rows["row"].to_numpy()
    is_first = rows.select(pl.struct("key", "training").is_first_distinct()).to_series().to_numpy()
    starts = np.flatnonzero(is_first)
    step_counts = np.diff(starts, append=len(rows))
    ends = starts + step_counts - 1
    points = {name: column[order] for name, column in columns.items()}

    last_rows = order[ends]
    is_complete = step_counts >= (min_steps or step_counts.max())
    if min_steps is None and not is_complete.all():
        genes = [column[last_rows] for column in numeric_genes]
        is_complete |= _has_expected_length(steps[last_rows], step_counts, genes)
    for name in points.keys() - {cost_name}:
        points[name][ends[~is_complete]] = np.nan

    finals = {name: column[ends] for name, column in points.items()}
    has_cumulative_cost = False
    if cost_name:
        has_cumulative_cost, points[cost_name] = _compute_step_costs(points[cost_name], is_first)
        finals[cost_name] = np.add.reduceat(points[cost_name], starts)
    finals |= {FIRST_ROW: starts, STEP_COUNT: step_counts}
    training_keys = keys[last_rows]
    is_kept = is_complete | ~np.isin(training_keys, training_keys[is_complete])
    trainings = RecordedTrainings(training_keys[is_kept], select_rows(finals, is_kept))
    return Curves(trainings, points, has_cumulative_cost, int((~is_complete).sum()))


def select_rows(columns: Mapping[str, np.ndarray], rows: Ints | Mask) -> Columns:
    """Return the given `rows` of every column."""
    return {name: column[rows] for name, column in columns.items()}


def _compute_step_costs(costs: Floats, is_first: Mask) -> tuple[bool, Floats]:
    """Return whether `costs` are running totals, which rise at every step, and each step's cost."""
    increments = np.where(is_first, costs, np.diff(costs, prepend=0))
    is_rising = (increments[~is_first] > 0) | (costs[~is_first] == 0)
    if is_rising.size and is_rising.all():
        return True, np.maximum(increments, 0)
    return False, costs


def _has_expected_length(last_steps: Floats, step_counts: Ints, genes: Sequence[Floats]) -> Mask:
    """Find the curves that reach the table's last step, or the length that a gene implies.

    A gene sets the length if the longest curve for each of its values is proportional to the value,
    as for a number of epochs, or inversely proportional, as for a batch size.
    """
    for gene in genes:
        values, groups = np.unique(gene, return_inverse=True)
        min_spread = 1 + 2 * LENGTH_TOLERANCE  # or curves of any similar lengths would match
        if not 0 < values[0] * min_spread < values[-1] < np.inf:
            continue
        for lengths in (last_steps, step_counts):
            longest = np.zeros(len(values))
            np.maximum.at(longest, groups, lengths)
            for ratios in (longest / values, longest * values):
                if np.ptp(ratios) < LENGTH_TOLERANCE * ratios.max():
                    return lengths == longest[groups]
    return last_steps == last_steps.max()
