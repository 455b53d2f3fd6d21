"""The ask-and-tell loop that runs each trial as a Hydra job."""

import itertools
import logging
import time
import traceback
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

import evoarch
from evoarch import UserError
from evoarch.cli.hydra_adapter import JobResult
from evoarch.cli.launchers import JobRunner
from evoarch.support import signals
from evoarch.support.secrets import redact_secrets
from hydra_plugins.evoarch_sweeper._parameters import SweepParameters

logger = logging.getLogger("evoarch.sweeper")

MAX_CONSECUTIVE_FAILURES = 20


class Search:
    """Runs an optimizer's trials in batches. A job's index is its trial's id minus one.

    Failures are told to the optimizer only once a later trial succeeds. After an outage they are
    therefore still pending, and a resumed search runs them again.
    """

    def __init__(
        self, optimizer: evoarch.Optimizer, parameters: SweepParameters, runner: JobRunner
    ) -> None:
        self._optimizer, self._parameters, self._runner = optimizer, parameters, runner
        result = optimizer.result
        self._objective_names = [objective.name for objective in result.objectives]
        self.has_success = result.runs["objective"].count() > 0
        self._pending_failures: list[tuple[evoarch.Trial, Exception, float]] = []

    def run_trials(self, batch_size: int) -> None:
        """Run trials until the search ends. Raise `UserError` if they keep failing."""
        failures = self._pending_failures
        while (trials := list(itertools.islice(self._optimizer, batch_size))) or failures:
            if trials:
                self._run_batch({trial.id - 1: trial for trial in trials})
            if len(failures) >= MAX_CONSECUTIVE_FAILURES or not (trials or self.has_success):
                trace = "".join(traceback.format_exception(failures[-1][1]))
                raise UserError(
                    f"{len(failures)} trials in a row failed, so the search has stopped. They run "
                    f"again if it is resumed. The last one ended with:\n{trace}"
                )
            if not trials:
                self._tell_failures()

    def _run_batch(self, trials: dict[int, evoarch.Trial]) -> None:
        """Tell each result once those before it are told, so that a seeded search is repeatable."""
        jobs = {index: self._parameters.to_overrides(t.design) for index, t in trials.items()}
        finished: dict[int, tuple[JobResult, float]] = {}
        start_time = time.perf_counter()
        try:
            for index, result in self._runner.run_jobs(jobs):
                signals.check()  # the application may have caught a signal and returned early
                finished[index] = result, time.perf_counter() - start_time
                while (next_index := next(iter(trials), None)) in finished:
                    self._handle_result(trials.pop(next_index), *finished.pop(next_index))
        finally:  # after an interruption, keep the results that were waiting for an earlier one
            for index, (result, seconds) in finished.items():
                self._handle_result(trials[index], result, seconds)

    def _handle_result(self, trial: evoarch.Trial, result: JobResult, seconds: float) -> None:
        if result.error is not None:
            logger.warning("Job #%d failed: %s", trial.id - 1, redact_secrets(repr(result.error)))
            self._pending_failures.append((trial, result.error, seconds))
            return
        metrics = _to_metrics(result.value, self._objective_names)
        metrics["job_folder"] = result.output_directory
        self._tell_failures()
        self._optimizer.tell(trial, redact_secrets(metrics), seconds)
        self.has_success = True

    def _tell_failures(self) -> None:
        while self._pending_failures:
            self._optimizer.tell(*self._pending_failures.pop(0))


def _to_metrics(value: Any, objective_names: list[str]) -> dict[str, Any]:
    """Convert a job's return value. A wrong shape ends the sweep, since every job would have it."""
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value)
    elif hasattr(value, "tolist"):  # an array or a tensor
        value = (value.reshape(-1) if hasattr(value, "reshape") else value).tolist()
    if isinstance(value, Mapping):
        if not set(objective_names) <= set(value):
            raise UserError(
                f"The application returned {list(value)}. Name the one to optimise with "
                "+hydra.sweeper.settings.key=NAME."
            )
        return dict(value)
    values = value if isinstance(value, list | tuple) else [value]
    if value is None or len(values) != len(objective_names):
        raise UserError(
            f"The application returned {'nothing' if value is None else value}. Its main function "
            f"must return a value for each hydra.sweeper.direction, here {len(objective_names)}."
        )
    return dict(zip(objective_names, values, strict=True))
