"""The state of a run's trials, derived from its events."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evoarch.errors import FailureKind
from evoarch.storage.journal import Event
from evoarch.training.cloning import FROM_SCRATCH, Declarations, Origin, count_lineage_steps
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report

FULL_FIDELITY = -1
"""The fidelity index of the last fidelity. Low fidelities count from 0."""

MAX_ATTEMPTS = 4
"""A trial fails after this many consecutive infrastructure failures with no new step."""

_FORMAT2_FAILURES = {
    FailureKind.OUT_OF_MEMORY: "(?i)MemoryError|out of memory|allocate memory|died \\(Killed",
    FailureKind.TIMEOUT: "Timed out after",
    FailureKind.NAN: "returned nan as",
}
"""Formats 1 and 2 stored only a failure's text."""


class TrialState(enum.StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETE = "complete"
    STOPPED = "stopped"
    FAILED = "failed"

    def __init__(self, value: str) -> None:
        self.is_finished = value in ("complete", "stopped", "failed")


class Decision(enum.Enum):
    """The scheduler's answer to a report."""

    CONTINUE = enum.auto()
    PAUSE = enum.auto()
    STOP = enum.auto()


@dataclass(slots=True)
class TrialRecord:
    id: int | None
    """None for a known result."""

    design: str
    descriptors: dict[str, float]
    genotype: list[float] = field(default_factory=list)
    fidelity: Any = None
    fidelity_index: int = FULL_FIDELITY
    lineage: dict[str, Any] = field(default_factory=dict)
    start_time: float | None = None
    """When it was last submitted, in seconds since 1970."""

    origin: Origin = FROM_SCRATCH
    declarations: Declarations = field(default_factory=Declarations)
    state: TrialState = TrialState.RUNNING
    outcome: Outcome | None = None
    """A trial that is retried keeps its old outcome until it has a new one."""

    directory: str | None = None
    reports: list[Report] = field(default_factory=list)
    decision: Decision = Decision.CONTINUE
    exceeded_budget: bool = False
    """Whether it was stopped for having more steps than `budget.steps`."""

    lost_attempts: int = 0

    @property
    def has_exited(self) -> bool:
        return self.state.is_finished or self.state is TrialState.PAUSED

    @property
    def is_partial(self) -> bool:
        return self.state is TrialState.STOPPED or self.fidelity_index != FULL_FIDELITY

    @property
    def parent_id(self) -> int | None:
        """The trial whose weights it started from."""
        return None if self.declarations.get("discards_parent") else self.origin.parent_id

    @property
    def lineage_steps(self) -> int:
        return count_lineage_steps(self.origin, self.declarations, len(self.reports))

    @property
    def seconds(self) -> float | None:
        return self.outcome.seconds if self.outcome and self.has_exited else None

    @property
    def error(self) -> str | None:
        return self.outcome.error if self.outcome else None

    @property
    def failure(self) -> FailureKind | None:
        return self.outcome.failure if self.outcome else None

    def to_partial_outcome(self) -> Outcome:
        """Return the last report as an outcome."""
        return Outcome(*self.reports[-1][1:3]) if self.reports else Outcome({}, 0.0)


class RunRecord:
    """Only `apply_event` changes a trial's state, in a live search and in a replay alike."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.trials: dict[int, TrialRecord] = {}
        self.known: list[TrialRecord] = []
        self.dependencies: list[dict[str, Any]] = []
        self.stop_reason, self.elapsed_seconds, self.restart_count = "", 0.0, 0
        self.retry_ids: list[int] = []
        """The failed trials that aborted the run."""

        self._told: dict[int, TrialRecord] = {}
        self._untold: dict[int, TrialRecord] = {}
        for event in events:
            self.apply_event(event)

    @property
    def ended(self) -> list[TrialRecord]:
        """The trials with a result, in the order in which the algorithm is told of them."""
        return [*self._told.values(), *self._untold.values()]

    def get_ancestor_reports(self, trial_id: int) -> tuple[Report, ...]:
        """Return the reports of the segments that a trial continues, oldest first."""
        reports: list[Report] = []
        origin = self.trials[trial_id].origin
        while origin.is_segment and origin.parent_id:
            parent = self.trials[origin.parent_id]
            reports[:0], origin = parent.reports, parent.origin
        return tuple(reports)

    def apply_event(self, event: Event) -> None:
        """Apply an event of the form that `storage.journal` describes."""
        kind = next(iter(event))
        value, self.stop_reason = event[kind], ""
        if "dependencies" in event:
            self.dependencies.append(event["dependencies"])
        if "declarations" in event and value in self.trials:
            self.trials[value].declarations = event["declarations"]
        match kind:
            case "report" if trial := self.trials.get(value):
                step = len(trial.reports) + 1
                trial.reports.append(Report(step, event["metrics"], event["seconds"]))
                trial.lost_attempts = 0
                if event["stop"] or "pause" in event:
                    trial.decision = Decision.STOP if event["stop"] else Decision.PAUSE
                    trial.exceeded_budget = "over" in event
            case "ask":
                self.trials[value] = _parse_trial(event)
            case "done" if (trial := self.trials.get(value)) and not trial.has_exited:
                self._apply_outcome(value, _parse_outcome(event))
            case "tell":
                self.elapsed_seconds = event["clock"]
                if value in self._untold:
                    self._told[value] = self._untold.pop(value)
            case "again" if (trial := self.trials.get(value)) and not trial.state.is_finished:
                trial.state, trial.decision = TrialState.RUNNING, Decision.CONTINUE
                trial.start_time = event["time"]
            case "stop" if trial := self.trials.get(value):
                trial.state, self._untold[value] = TrialState.STOPPED, trial
            case "restart":
                self.restart_count, self.retry_ids = self.restart_count + 1, []
                self._told, self._untold = self._told | self._untold, {}
                for trial in (self.trials[id] for id in self.trials.keys() & value):
                    if trial.state in (TrialState.FAILED, TrialState.STOPPED):
                        trial.state, trial.decision = TrialState.WAITING, Decision.CONTINUE
                        trial.reports, trial.exceeded_budget, trial.lost_attempts = [], False, 0
            case "known":
                self.known = list(map(_parse_known_result, value))
            case "end":
                self.stop_reason, self.retry_ids = value, event.get("retry", [])

    def _apply_outcome(self, trial_id: int, outcome: Outcome) -> None:
        trial = self.trials[trial_id]
        if outcome.failure is FailureKind.INFRASTRUCTURE:
            trial.lost_attempts += 1
            if trial.decision is not Decision.CONTINUE:
                outcome = trial.to_partial_outcome()
            elif trial.lost_attempts < MAX_ATTEMPTS:
                trial.state = TrialState.WAITING
                return
        trial.outcome = outcome
        if outcome.error:
            trial.state = TrialState.FAILED
        elif trial.decision is Decision.PAUSE:
            trial.state = TrialState.PAUSED
            return
        elif trial.decision is Decision.STOP or outcome.stopped:
            trial.state = TrialState.STOPPED
        else:
            trial.state = TrialState.COMPLETE
        self._told.pop(trial_id, None)
        self._untold[trial_id] = trial


def _parse_trial(event: Event) -> TrialRecord:
    return TrialRecord(
        event["ask"],
        event["design"],
        event.get("descriptors", {}),
        event["genotype"],
        event.get("fidelity"),
        event.get("level", FULL_FIDELITY),
        event.get("lineage", {}),
        event.get("time"),
        Origin.from_event(event),
    )


def _parse_outcome(event: Event) -> Outcome:
    error, failure = event["error"], event.get("failure")
    if error and not failure:
        matches = (kind for kind, pattern in _FORMAT2_FAILURES.items() if re.search(pattern, error))
        failure = next(matches, FailureKind.ERROR)
    kind = FailureKind(failure) if failure else None
    return Outcome(event["metrics"], event.get("seconds", 0.0), error, kind, "stopped" in event)


def _parse_known_result(entry: Event) -> TrialRecord:
    return TrialRecord(
        None,
        entry["design"],
        entry["descriptors"],
        state=TrialState.FAILED if entry["error"] else TrialState.COMPLETE,
        outcome=_parse_outcome(entry),
        directory=entry["folder"],
    )
