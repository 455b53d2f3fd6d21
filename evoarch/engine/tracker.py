"""Tracks what each run of a batch has spent and found, and why it ended."""

import functools
import math
from typing import NamedTuple

import numpy as np

from evoarch.arrays import Columns, Floats, Ints, Mask, put_rows
from evoarch.budget import Budget
from evoarch.config.job import Job
from evoarch.engine.requests import EvaluatedBatch
from evoarch.errors import UserError
from evoarch.fitness import INFEASIBLE
from evoarch.support.clock import Clock

INTERNAL_PREFIX = "\0"
"""Starts the name of a value that the engine adds, to keep it apart from the problem's metrics."""


class RunBatch(NamedTuple):
    """Runs that advance in lockstep. Each has a *lane*: its row in the batch's arrays."""

    first_run: int
    lane_count: int = 1
    run_count: int = 1
    """The last batch of a job runs all of its lanes, and keeps only the first `run_count`."""

    stored_count: int = 0
    """How many of the first runs are stored already. They run again, as lanes share a generator."""

    @property
    def runs(self) -> range:
        return range(self.first_run, self.first_run + self.run_count)


class Tracker:
    def __init__(self, job: Job, run_batch: RunBatch) -> None:
        lane_count, space = run_batch.lane_count, job.problem.space
        self.budget, self.run_count = job.budget, run_batch.run_count
        self.history_mode = job.general.history
        self.clock = Clock()
        self._objective = job.problem.objectives[0]
        self._max_request_size = 1 if job.uses_trial_loop else math.inf
        # A real training that crosses the cost budget cannot be undone, so it counts.
        self._counts_overrun = job.problem.requires_training
        architectures = job.region.architectures if job.general.cache else None
        self.space_size = None if architectures is None else len(architectures)
        """How many evaluations exhaust the space."""

        self.active_lanes: Ints = np.arange(lane_count)
        self.is_active = np.ones(lane_count, dtype=bool)
        self.stop_reasons = np.full(lane_count, "", dtype=object)
        self.generation = -1
        self.final_generations = np.zeros(lane_count, dtype=np.int64)
        self.evaluations = np.zeros(lane_count, dtype=np.int64)
        self.cost = np.zeros(lane_count)
        self.best_fitness = np.full(lane_count, INFEASIBLE)
        self.best_genotypes = np.zeros((lane_count, len(space.genes)), space.dtype)
        self.best_values: Columns = {}
        self.history: list[Columns] = []

    @property
    def has_best(self) -> Mask:
        """Which runs have an evaluation that neither failed nor exceeded a limit."""
        return self.best_fitness > INFEASIBLE

    def count_startable(self, pending_count: int) -> float:
        """Return how many evaluations each run may start now within the budget."""
        budget = self.budget
        if (
            budget.seconds is not None
            and self.evaluations[0]
            and self.clock.seconds >= budget.seconds
        ):
            self.stop_runs("seconds")
        if not len(self.active_lanes) or self.active_lanes[0] >= self.run_count:
            return 0
        if budget.evaluations is None:
            return self._max_request_size
        used = int(self.evaluations[self.active_lanes].max()) + pending_count
        return min(budget.evaluations - used, self._max_request_size)

    def compute_spent_fraction(self, evaluations: float, steps: int = 0) -> float:
        """Return the largest fraction of any budget limit that has been spent."""
        budget = self.budget
        usage = (
            (self.cost[: self.run_count].mean(), budget.cost),
            (evaluations, budget.evaluations),
            (self.generation, budget.generations),
            (steps, budget.steps),
            (self.clock.seconds, budget.seconds),
        )
        return min(max((float(used / limit) for used, limit in usage if limit), default=0.0), 1.0)

    def set_budget(self, budget: Budget) -> None:
        """Set the budget of a single run, and stop the run if it is already spent."""
        self.budget, objective = budget, self._objective
        best = self.best_values[objective.name][0] if self.has_best[0] else math.nan
        for reason, used, limit, sign in (
            ("cost", self.cost[0], budget.cost, 1),
            ("target", best, budget.target, objective.sign),
            ("evaluations", self.evaluations[0], budget.evaluations, 1),
        ):
            if limit is not None and self.evaluations[0] and sign * (used - limit) >= 0:
                self.stop_runs(reason)

    def stop_runs(self, reason: str, lanes: Ints | None = None) -> None:
        """End the runs in `lanes`, by default all. A run keeps its first stop reason."""
        lanes = self.active_lanes if lanes is None else lanes[self.is_active[lanes]]
        if len(lanes):
            self.is_active[lanes] = False
            self.stop_reasons[lanes] = reason
            self.final_generations[lanes] = max(self.generation, 0)
            self.active_lanes = self.is_active.nonzero()[0]

    def record_batch(self, batch: EvaluatedBatch) -> Mask | None:
        """Charge `batch` to the budget. Return which rows are within it, or None if all are."""
        cost = batch.evaluation.cost
        counts = batch.accumulate_previous(np.add, self.evaluations, 1) + 1
        spent = None if cost is None else batch.accumulate_previous(np.add, self.cost, cost) + cost
        is_counted = self._stop_finished_runs(batch, counts, spent)
        if is_counted is not None:
            batch, counts = batch.select_rows(is_counted), counts[is_counted]
            spent = None if spent is None else spent[is_counted]
            if not len(counts):
                return is_counted
        self.evaluations[batch.lanes] = counts
        if spent is not None:
            self.cost[batch.lanes] = spent
        improved_rows = self._update_best(batch)
        if self.history_mode != "none":
            rows = {
                "run": batch.lanes,
                "evaluation": counts,
                "genotype": batch.genotypes.copy(),
                "cost": np.zeros(len(counts)) if spent is None else spent,
                "fitness": batch.fitness,
            } | {f"values.{name}": column for name, column in batch.evaluation.values.items()}
            if self.history_mode == "all":
                self.history.append(rows)
            elif len(improved_rows) or not self.history:
                self.history.append({name: column[improved_rows] for name, column in rows.items()})
        return is_counted

    def record_known(self, batch: EvaluatedBatch) -> None:
        """Record known results of distinct architectures for a single run, free of charge."""
        self._update_best(batch)
        if self.space_size is not None:
            self.space_size -= len(batch.lanes)
            if self.evaluations[0] >= self.space_size:
                self.stop_runs("exhausted")

    def _update_best(self, batch: EvaluatedBatch) -> Ints:
        """Update each run's best, which is the earliest on a tie. Return the improving rows."""
        fitness = batch.fitness if batch.fitness.ndim == 1 else batch.fitness[:, 0]
        previous_best = batch.accumulate_previous(np.maximum, self.best_fitness, fitness)
        rows, values = (fitness > previous_best).nonzero()[0], batch.evaluation.values
        if not self.best_values:
            self.best_values = {
                name: np.zeros(len(self.is_active), column.dtype) for name, column in values.items()
            }
        if len(rows):
            lanes = batch.lanes.take(rows)
            self.best_fitness[lanes] = fitness.take(rows)
            put_rows(self.best_genotypes, lanes, batch.genotypes.take(rows, axis=0))
            for name, column in values.items():
                self.best_values[name][lanes] = column.take(rows)
        return rows

    def _stop_finished_runs(
        self, batch: EvaluatedBatch, counts: Ints, spent: Floats | None
    ) -> Mask | None:
        """Stop the runs that `batch` finishes. Return which rows count, or None if all do."""
        final_rows = self._find_final_rows(batch, counts, spent)
        if not final_rows:
            return None
        is_final = functools.reduce(np.logical_or, final_rows.values())
        if not np.count_nonzero(is_final):
            return None
        if batch.one_per_lane and "cost" not in final_rows:
            for reason, rows in final_rows.items():
                self.stop_runs(reason, batch.lanes[rows])
            return None
        none_final = np.zeros_like(self.is_active)
        is_counted = ~batch.accumulate_previous(np.logical_or, none_final, is_final)
        for reason, rows in final_rows.items():
            self.stop_runs(reason, batch.lanes[rows & is_counted])
        if "cost" in final_rows and not self._counts_overrun:
            is_counted &= ~final_rows["cost"]
        return is_counted

    def _find_final_rows(
        self, batch: EvaluatedBatch, counts: Ints, spent: Floats | None
    ) -> dict[str, Mask]:
        """Return the rows that end their run, by stop reason, in order of precedence."""
        budget, final_rows = self.budget, {}
        if budget.cost is not None:
            if spent is None:
                raise UserError(
                    f"budget.cost={budget.cost:g} cannot apply, because this problem has no "
                    "training cost: use budget.evaluations."
                )
            exceeds = np.greater_equal if self._counts_overrun else np.greater
            final_rows["cost"] = exceeds(spent, budget.cost)
        if batch.evaluation.optimal is not None:
            final_rows["optimum"] = batch.evaluation.optimal
        if budget.target is not None:
            objective = self._objective
            margin = (batch.evaluation.values[objective.name] - budget.target) * objective.sign
            is_feasible = batch.fitness.reshape(len(margin), -1)[:, 0] > INFEASIBLE
            final_rows["target"] = (margin >= 0) & is_feasible
        if budget.evaluations is not None:
            final_rows["evaluations"] = counts >= budget.evaluations
        if self.space_size is not None:
            final_rows["exhausted"] = counts >= self.space_size
        return final_rows
