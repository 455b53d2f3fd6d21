"""Tells an outage, in which every design would fail, from failures that designs cause."""

import math
from collections.abc import Collection

from evoarch.errors import FailureKind, RepeatedFailureError
from evoarch.storage.trials import RunRecord, TrialRecord

MIN_STREAK, MAX_STREAK, INITIAL_STREAK = 10, 60, 20
"""A run is aborted by a streak of failures whose probability, at the failure rate so far, is below
`SIGNIFICANCE`. Its length is kept within these bounds, and is fixed until a trial succeeds."""

SIGNIFICANCE = 1e-4
RESOURCE_FAILURES = (FailureKind.OUT_OF_MEMORY, FailureKind.TIMEOUT)
FAILURE_WEIGHTS = dict.fromkeys((*RESOURCE_FAILURES, FailureKind.NAN), 1 / 3)
"""Large or unstable designs cause these failures, so they add less than 1 to a streak."""

MAX_ABORTED_RUNS = 3
"""After this many consecutive runs were aborted, the remaining ones are not started."""


class FailureMonitor:
    """Follows the trials of all runs of a job."""

    def __init__(self) -> None:
        self._success_count = self._failure_count = 0
        self._run_was_aborted: list[bool] = []
        self._message = ""

    def start_run(self, record: RunRecord, retried_ids: Collection[int]) -> None:
        """Retried trials do not add to a streak, so that each resumption gets further."""
        self._retried_ids, self._run_has_success = set(retried_ids), False
        self._streak, self._streak_weight = list[TrialRecord](), 0.0
        for trial in record.ended:
            if trial.state.is_finished:
                self.add_trial(trial)

    def add_trial(self, trial: TrialRecord) -> None:
        if trial.failure:
            self._streak.append(trial)
            if trial.id not in self._retried_ids:
                self._streak_weight += FAILURE_WEIGHTS.get(trial.failure, 1)
        else:
            self._success_count += 1
            self._failure_count += len(self._streak)
            self._streak, self._streak_weight, self._run_has_success = [], 0.0, True

    def has_outage(self) -> bool:
        if not self._success_count:
            return self._streak_weight >= INITIAL_STREAK
        failure_rate = (self._failure_count + 1) / (self._failure_count + self._success_count + 2)
        unlikely_length = math.log(SIGNIFICANCE) / math.log(failure_rate)
        return self._streak_weight >= min(max(unlikely_length, MIN_STREAK), MAX_STREAK)

    def finish_run(self) -> list[int]:
        """Return the ids of the trials to retry when the run is resumed."""
        streak = self._streak
        self._run_was_aborted.append(self.has_outage())
        only_large_designs = len(streak) < MIN_STREAK and all(
            trial.failure in RESOURCE_FAILURES for trial in streak
        )
        if not self.has_outage() and (self._success_count or only_large_designs):
            return []
        subject = "{} trainings in a row" if self._run_has_success else "The first {} trainings all"
        self._message = (
            f"{subject.format(len(streak))} failed, so the search has stopped. They are retried "
            f"when it is resumed. The last error was:\n{streak[-1].error}"
        )
        return [trial.id for trial in streak if trial.id]

    def raise_if_aborted(self, is_last_run: bool) -> None:
        """Raise after the last run, or earlier if `MAX_ABORTED_RUNS` in a row were aborted."""
        is_unrecoverable = self._run_was_aborted[-MAX_ABORTED_RUNS:] == [True] * MAX_ABORTED_RUNS
        has_failed = self._message and (any(self._run_was_aborted) or not self._success_count)
        if is_unrecoverable or (is_last_run and has_failed):
            raise RepeatedFailureError(self._message)
