"""Collects a training's reports, in the process that runs it."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from evoarch.errors import AbortSearch, FailureKind, Stopped, TrialError, UserError
from evoarch.problem import Objective
from evoarch.spaces.region import Limit
from evoarch.training.cloning import FROM_SCRATCH, Declarations, Origin
from evoarch.training.outcome import Outcome, outcome_of, to_metrics


class Report(NamedTuple):
    step: int
    """Counted from 1."""

    metrics: dict[str, Any]
    seconds: float
    """The duration of the training so far."""

    is_resumable: bool = False
    """Whether the function has called `context.resume`, and so keeps checkpoints."""

    dependencies: dict[str, Any] | None = None
    declarations: Declarations | None = None


class StepRanking(NamedTuple):
    """Orders a trial's steps as the search orders results: by limits, then by the objective."""

    objective: str
    sign: int
    limits: Mapping[str, Limit]

    @classmethod
    def create(
        cls, objectives: Sequence[Objective], required: Sequence[str], limits: Mapping[str, Limit]
    ) -> "StepRanking":
        """Rank by the first objective that is measured."""
        objective = min(objectives, key=lambda objective: objective.name not in required)
        return cls(objective.name, objective.sign, limits)

    def compute_key(self, metrics: Mapping[str, Any]) -> tuple[float, float] | None:
        """Return a key that is larger for a better step, or None if the objective is missing."""
        if math.isnan(value := metrics.get(self.objective, math.nan)):
            return None
        excess = sum(
            limit.compute_excess(np.array([metrics[name]]))[0]
            for name, limit in self.limits.items()
            if isinstance(metrics.get(name), int | float)
        )
        return -excess, self.sign * value


class ReportHolder(Protocol):
    """Saves a checkpoint before its reports are sent. See `Reporter.hold_reports`."""

    def handle_report(self) -> None:
        """Called after each report is held."""

    def handle_return(self, has_value: bool) -> None:
        """Called when the function returns, before the last reports are sent."""


class Reporter:
    """Counts a trial's steps, sends each report, and remembers whether the trial must exit.

    A segment's steps are counted from the start of its lineage, and sent counted from its own.

    Attributes:
        reports: The steps up to the current one, with those before the checkpoint.
        best_report: After `keep_best`, the best of them.
        declarations: What the function has declared. It is sent with reports and the outcome.
        accepted_step: The last step after which the training may go on.
        create_remote: While the trial runs, creates a substitute for another process.
        forked_reporter: That substitute, in a forked process.
    """

    def __init__(
        self,
        send: Callable[[Report], bool],
        required: Sequence[str],
        previous_reports: Sequence[Report] = (),
        origin: Origin = FROM_SCRATCH,
        ranking: StepRanking | None = None,
    ) -> None:
        """`send` returns whether to exit. `previous_reports` are those of a segment's ancestors,
        and then the trial's own from before an interruption."""
        self._send, self.required, self._previous_reports = send, required, previous_reports
        self._origin, self._ranking = origin, ranking
        self._start_time, self.process_id = time.perf_counter(), os.getpid()
        self.reports: list[Report] = []
        self.last_report: Report | None = None
        self.best_report: Report | None = None
        self.declarations = Declarations()
        self._best_key: tuple[float, float] | None = None
        self.must_exit = self._is_resumable = self._lacks_last_report = self._keeps_best = False
        self.accepted_step = 0
        self.create_remote: Callable[[], Any] | None = None
        self.forked_reporter: Any = None
        self._result: dict[str, Any] | None = None
        self._holder: ReportHolder | None = None
        self._held_reports: deque[Report] = deque()
        self._latest_values: dict[str, Any] = {}
        """The last value of each required metric, which need not be in every report."""

        self._search_error: BaseException | None = None
        """An error of the search itself. It is raised again even if the function catches it."""

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start_time

    @property
    def step(self) -> int:
        return self.last_report.step if self.last_report else 0

    @property
    def is_best_step(self) -> bool:
        """Whether, after `keep_best`, the last report is the best so far."""
        return self.last_report is not None and self.last_report is self.best_report

    def keep_best(self) -> None:
        """Make the best report the result, instead of the last. The earliest wins a tie."""
        self._keeps_best = True
        if not self._origin.is_segment:  # segments are compared by their current values
            self.declarations["keeps_best"] = True
        for report in self.reports:
            self._update_best_report(report)

    def set_result(self, metrics: dict[str, Any]) -> None:
        """Make `metrics` the result, instead of the last or the best report."""
        self._result = metrics

    def skip_steps(self, steps: int, metrics: Sequence[Any] = ()) -> None:
        """Continue the step count from a checkpoint that has trained `steps` steps.

        If the checkpoint holds the `metrics` of all its steps, those that the search has not
        received are reported now, which may raise `Stopped`.
        """
        if self.last_report or steps != int(steps) or steps < 0:
            raise UserError(f"resume takes a number of steps, before any report, not {steps!r}.")
        self._advance_to_step(int(steps), metrics)

    def append_steps(self, metrics: Sequence[Any]) -> None:
        """Like `skip_steps`, for a checkpoint whose training began at the current step."""
        self._advance_to_step(self.step + len(metrics), metrics)

    def _advance_to_step(self, step: int, last_metrics: Sequence[Any]) -> None:
        if step < self._origin.start_step:
            raise TrialError(
                f"This trial continues trial {self._origin.parent_id} after step "
                f"{self._origin.start_step}, but its checkpoint has {step} steps. Load the one in "
                "context.parent_folder, and save each checkpoint before reporting its step."
            )
        self._is_resumable = True
        counted_seconds = self.last_report.seconds if self.last_report else 0
        for report in self._previous_reports[self.step : step]:
            self._append_report(report)
        self._start_time -= self.last_report.seconds - counted_seconds if self.last_report else 0
        if last_metrics:
            for lost_metrics in last_metrics[len(last_metrics) - (step - self.step) :]:
                self.send_report(lost_metrics, can_pause=self.step + 1 == step)
        elif step > self.step:
            self.last_report = (self.last_report or Report(0, {}, 0.0))._replace(step=step)
            self._lacks_last_report = True
        self._stop_at_end_step(len(self.reports))
        self.accepted_step = self.step

    def hold_reports(self, holder: ReportHolder) -> None:
        """Send no more reports until `release_reports` is called or the function ends."""
        if self._holder:
            raise UserError("A trial can have only one loop that saves its checkpoints.")
        self._holder = holder

    def send_report(self, value: Any, can_pause: bool = True) -> None:
        """Report the next step. Raises `Stopped` if the training must exit.

        `can_pause` is false for a step that no checkpoint will resume from.
        """
        if os.getpid() != self.process_id:
            raise UserError("Only the process that runs the training function can report.")
        if not self.must_exit:
            metrics, objective = to_metrics(value, self.required), self.required[0]
            if not isinstance(metrics.get(objective, 0), int | float):
                raise UserError(
                    f"A report must hold {objective!r} as a number, but it is {metrics}."
                )
            if self._origin.is_segment and not self._is_resumable:
                raise AbortSearch(
                    "This algorithm clones trials, so the function must continue from checkpoints. "
                    "Use evoarch_torch.iterate_epochs, or load the checkpoint in "
                    "context.parent_folder and call context.resume(steps) before reporting."
                )
            self._append_report(report := Report(self.step + 1, metrics, self.seconds, can_pause))
            self._held_reports.append(report)
            self._lacks_last_report = False
            if self._holder:
                self._holder.handle_report()
        if self.must_exit or not self._holder:
            self.release_reports()
        self.accepted_step = self.step

    def release_reports(self) -> None:
        """Send the held reports. Raises `Stopped` if the training must exit."""
        while self._held_reports and not self.must_exit:
            step, metrics, seconds, can_pause, *_ = self._held_reports.popleft()
            segment_step, declarations = step - self._origin.start_step, self.declarations.copy()
            is_resumable = self._is_resumable and can_pause
            try:
                self.must_exit = self._send(
                    Report(segment_step, metrics, seconds, is_resumable, None, declarations)
                )
            except BaseException as error:
                self._search_error = error
                raise
            self._stop_at_end_step(step)
        if self.must_exit:
            raise Stopped("The search has stopped this trial.")

    def build_outcome(self, returned: Any, seconds: float | None = None) -> Outcome:
        """Combine what the function `returned` or raised with its last or best report."""
        if self._search_error:
            raise self._search_error
        if (holder := self._holder) and not self.must_exit:
            self._holder, self._is_resumable = None, False  # there is nothing left to resume
            if not isinstance(returned, BaseException):
                holder.handle_return(returned is not None)
            with suppress(Stopped):
                self.release_reports()
        outcome = self._combine_with_reports(returned, self.seconds if seconds is None else seconds)
        return outcome._replace(declarations=self.declarations) if self.declarations else outcome

    def _combine_with_reports(self, returned: Any, seconds: float) -> Outcome:
        report = self.last_report if self.must_exit else self.best_report or self.last_report
        reported = self._latest_values | report.metrics if report else {}
        if self.must_exit or isinstance(returned, Stopped):  # ignore errors during the unwinding
            is_local_decision = not self.must_exit or self._origin.is_segment
            return Outcome(reported, seconds, stopped=is_local_decision)
        reported = self._result or reported
        if self._lacks_last_report and returned is None:
            error = "The checkpoint is of the last step, but that step's report was lost. "
            error += "Save a checkpoint after reporting its step."
            return Outcome({}, seconds, error, FailureKind.ERROR)
        if reported and returned is None:
            returned = reported
        elif reported and not isinstance(returned, BaseException):
            defaults = {name: reported[name] for name in self.required if name in reported}
            returned = defaults | to_metrics(returned, self.required)
        return outcome_of(returned, seconds, self.required)

    def _stop_at_end_step(self, step: int) -> None:
        if self._is_resumable and step >= (self._origin.end_step or math.inf):
            self.must_exit = True
            raise Stopped("This segment of the training has ended.")

    def _append_report(self, report: Report) -> None:
        self.reports.append(report)
        self.last_report = report
        for name in self.required:
            if name in report.metrics:
                self._latest_values[name] = report.metrics[name]
        if self._keeps_best:
            self._update_best_report(report)

    def _update_best_report(self, report: Report) -> None:
        key = self._ranking and self._ranking.compute_key(report.metrics)
        if key and (self._best_key is None or key > self._best_key):
            self.best_report, self._best_key = report, key
