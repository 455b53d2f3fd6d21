"""The interface between the trial loop and the place where trials run."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

from evoarch.config.job import Job
from evoarch.errors import FailureKind
from evoarch.problem import Evaluation
from evoarch.storage.journal import Storage
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report
from evoarch.training.trial import Trial


class TrialResult(NamedTuple):
    trial_id: int
    outcome: Outcome
    evaluation: Evaluation | None = None
    """A benchmark's own arrays, which hold more than the outcome."""


class ReportHandler(Protocol):
    def __call__(self, trial_id: int, report: Report, can_stop: bool = True) -> bool:
        """Return whether the trial must exit. `can_stop` is False if it has finished already."""


class Executor(ABC):
    """Runs up to `capacity` trials at once. It classifies failures, and never retries: the trial
    loop submits a trial again after a failure of the kind `INFRASTRUCTURE`."""

    capacity: int

    @abstractmethod
    def submit_trial(self, trial: Trial) -> None: ...

    @abstractmethod
    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        """Pass reports to `on_report` until a trial exits, and return its result."""

    @abstractmethod
    def cancel_trial(self, trial_id: int) -> None:
        """Terminate a submitted trial. It produces no result."""

    def close(self) -> None:
        return


class TrainingExecutor(Executor):
    """Runs real trainings. It appends each result to `storage` before it returns it."""

    def __init__(self, job: Job, storage: Storage) -> None:
        self.job, self.storage, self.capacity = job, storage, job.general.workers
        self.problem, self.required = job.training_problem, job.required

    def store_result(self, trial_id: int, outcome: Outcome) -> TrialResult:
        self.storage.append_result(trial_id, outcome)
        return TrialResult(trial_id, outcome)

    def build_timeout_outcome(self, seconds: float) -> Outcome:
        error = f"Timed out after {self.problem.timeout:g} s."
        return Outcome({}, seconds, error, FailureKind.TIMEOUT)
