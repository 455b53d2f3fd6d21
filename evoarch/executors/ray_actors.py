"""The actors of a `RayExecutor`. Each method of `TrialActor` returns a kind and a content."""

import asyncio
import os
from typing import Any

import ray

from evoarch.errors import UserError
from evoarch.executors.environment import apply_patch, load_task
from evoarch.support import signals
from evoarch.support.secrets import redact_standard_streams
from evoarch.support.signals import TerminationSignal
from evoarch.training.execution import execute_trial
from evoarch.training.reporting import Report
from evoarch.training.trial import Trial


class TrialActor:
    def get_node_id(self) -> tuple[str, Any]:
        return "scheduled", ray.get_runtime_context().get_node_id()

    def load_task(self, payload: bytes, secrets: dict[str, str]) -> tuple[str, Any]:
        os.environ.update(secrets)  # Ray would write a `runtime_env` to its logs
        try:
            self._task, self._decode, differing_paths = load_task(payload)
        except UserError as error:
            return "aborted", error
        return "loaded", differing_paths

    def apply_patch(self, patch: bytes) -> tuple[str, Any]:
        apply_patch(patch)
        return "ready", None

    def run_trial(
        self, trial: Trial, device: str, required: list[str], relay: Any
    ) -> tuple[str, Any]:
        def send_report(report: Report) -> bool:
            return ray.get(relay.send_report.remote(trial.id, report))

        try:
            with signals.watching(), redact_standard_streams():
                trial = trial.with_design(self._decode)
                return "done", execute_trial(self._task, trial, device, required, send_report)
        except TerminationSignal as error:
            os._exit(int(error.code or 1))
        except (KeyboardInterrupt, UserError) as error:
            return "aborted", error


class ReportRelay:
    """Passes reports to the search and its answers back, since an actor cannot call its driver."""

    _answer: asyncio.Future[bool]

    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[asyncio.Future[bool], int, Report]] = asyncio.Queue()

    async def send_report(self, trial_id: int, report: Report) -> bool:
        answer = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((answer, trial_id, report))
        return await answer

    async def receive_report(self, must_exit: bool | None) -> tuple[int, Report]:
        """Answer the previous report, unless `must_exit` is None, and wait for the next."""
        if must_exit is not None:
            self._answer.set_result(must_exit)
        self._answer, trial_id, report = await self._queue.get()
        return trial_id, report
