"""How each run's best result improved as its budget was spent."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from evoarch.analysis import pareto
from evoarch.arrays import Columns, Floats, Ints
from evoarch.report.sections import Group
from evoarch.storage.columns import get_column_name


@dataclass(frozen=True)
class Progression:
    """The improvements of a group, sorted by run and then by time.

    Attributes:
        run: The run index of each improvement.
        spent: The budget spent at each improvement.
        values: The new best's objective, and its test score and regret if those are known.
        totals: The budget that each run spent in total.
        sign: 1 if the objective is maximized, and -1 if it is minimized.
    """

    run: Ints
    spent: Floats
    values: Columns
    totals: Floats
    sign: int

    @classmethod
    def from_group(cls, group: Group, axis: str) -> "Progression | None":
        """Extract the improvements, or return None if the history lacks a run with a result."""
        history = pareto.filter_feasible(group.history(), group.objectives)
        sign = group.objectives[0].sign
        fitness = pl.col("objective") * sign
        previous_best = fitness.cum_max().shift().over("run")
        rows = history.filter(previous_best.is_null() | (fitness > previous_best))
        if rows.is_empty() or rows["run"].n_unique() < group.runs["objective"].count():
            return None
        columns = ("objective", get_column_name(group.about.test), "true_regret")
        spent = rows["evaluation" if axis == "evaluations" else axis].fill_null(0)
        return cls(
            rows["run"].to_numpy(),
            spent.to_numpy().astype(float),
            {x: rows[x].to_numpy() for x in columns if x in rows and not rows[x].has_nulls()},
            group.runs[axis].to_numpy().astype(float),
            sign,
        )

    def get_values_at(self, budgets: Floats, column: str = "objective") -> Floats:
        """Return each run's best so far, shaped `(runs, budgets)`, or NaN before its first."""
        latest_rows = np.full((len(self.totals), len(budgets) + 1), -1)
        latest_rows[self.run, budgets.searchsorted(self.spent)] = np.arange(len(self.run))
        latest_rows = np.maximum.accumulate(latest_rows, axis=1)[:, :-1]
        return np.append(self.values[column], np.nan)[latest_rows]

    def compute_times_to_target(self, target: float) -> Floats:
        """Return the budget at which each run reached `target`, or infinity if it never did."""
        return self._find_first_times(self.sign * self.values["objective"] >= self.sign * target)

    def compute_times_to_optimum(self) -> Floats:
        """Return the budget from which each run's best stayed optimal, or else infinity."""
        is_suboptimal = self.values.get("true_regret", np.ones(len(self.run))) != 0
        last_suboptimal_row = np.full(len(self.totals), -1)
        np.maximum.at(last_suboptimal_row, self.run[is_suboptimal], np.flatnonzero(is_suboptimal))
        return self._find_first_times(np.arange(len(self.run)) > last_suboptimal_row[self.run])

    def _find_first_times(self, is_selected: np.ndarray) -> Floats:
        times = np.full(len(self.totals), np.inf)
        np.minimum.at(times, self.run[is_selected], self.spent[is_selected])
        return times

    def compute_time_to_mean(self, target: float, column: str = "objective") -> float:
        """Return the budget at which the mean over all runs first reaches `target`, or infinity."""
        is_first_in_run = np.append(True, self.run[1:] != self.run[:-1])
        fitness, order = self.sign * self.values[column], np.argsort(self.spent, kind="stable")
        with np.errstate(invalid="ignore"):
            gains = np.where(is_first_in_run, fitness, np.diff(fitness, prepend=0))
            means = gains[order].cumsum() / len(self.totals)
        spent = self.spent[order]
        has_all_runs = is_first_in_run[order].cumsum() == len(self.totals)
        is_last_at_budget = np.append(spent[1:] > spent[:-1], True)
        is_at_target = means >= self.sign * target - 1e-12 * abs(target)
        reached = has_all_runs & is_last_at_budget & is_at_target
        return float(spent[reached][0]) if reached.any() else np.inf
