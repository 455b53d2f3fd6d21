"""Runs trials in the search's own process."""

import functools
import gc
import logging

from evoarch.config.job import Job
from evoarch.executors.base import ReportHandler, TrainingExecutor, TrialResult
from evoarch.executors.devices import assign_devices
from evoarch.executors.process import ProcessExecutor
from evoarch.storage.journal import Storage
from evoarch.training.execution import execute_trial
from evoarch.training.failures import find_pending_gpu_error, is_sticky_gpu_error
from evoarch.training.trial import Trial

logger = logging.getLogger(__name__)


class InlineExecutor(TrainingExecutor):
    """Once an error has made this process's GPU context unusable, a worker process takes over."""

    gpu_context_is_lost = False

    def __init__(self, job: Job, storage: Storage) -> None:
        super().__init__(job, storage)
        self._device = assign_devices(self.problem.devices, 1)[0].name
        self._trials: dict[int, Trial] = {}

    @functools.cached_property
    def _fallback(self) -> ProcessExecutor:
        logger.warning("A GPU error has made this process unusable, so trials run in a worker.")
        return ProcessExecutor(self.job, self.storage)

    def submit_trial(self, trial: Trial) -> None:
        self._trials[trial.id] = trial

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        trial_id, trial = self._trials.popitem()
        if self.gpu_context_is_lost:
            self._fallback.submit_trial(trial)
            return self._fallback.wait_for_event(on_report)
        trial = trial.with_design(self.problem.space.design)
        send = functools.partial(on_report, trial_id)
        promotion_count = _count_promotions()
        outcome = execute_trial(self.problem.task, trial, self._device, self.required, send)
        if outcome.error:
            # A reference cycle would keep the failed model's memory during the next trial.
            gc.collect(1 if _count_promotions() == promotion_count else 2)
        if is_sticky_gpu_error(outcome.error or "") or find_pending_gpu_error():
            InlineExecutor.gpu_context_is_lost = True
        return self.store_result(trial_id, outcome)

    def cancel_trial(self, trial_id: int) -> None:
        del self._trials[trial_id]

    def close(self) -> None:
        if "_fallback" in vars(self):
            self._fallback.close()


def _count_promotions() -> int:
    """Count the collections that moved objects to the oldest generation, which is slow to scan."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])
