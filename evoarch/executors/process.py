"""Runs trials in worker processes on this machine. A worker is replaced after any failure."""

import math
import os
import pickle
import signal
import subprocess
import time
from contextlib import suppress
from multiprocessing import connection

from evoarch.config.job import Job
from evoarch.errors import FailureKind, UserError
from evoarch.executors.base import ReportHandler, TrainingExecutor, TrialResult
from evoarch.executors.devices import Device, assign_devices, get_thread_limits
from evoarch.executors.environment import WorkerSetup
from evoarch.storage.journal import Storage
from evoarch.support import signals
from evoarch.support.processes import kill_process_tree, start_with_pipe
from evoarch.training.execution import classify_kill
from evoarch.training.failures import to_signal_number
from evoarch.training.outcome import Outcome
from evoarch.training.trial import Trial

WORKER_CODE = "from evoarch.executors.worker import main; main()"


class Worker:
    """A new interpreter in its own process group, so that its children end with it.

    Unlike `multiprocessing`, it does not import the user's script, which needs no main guard.
    """

    trial: Trial

    def __init__(self, device: Device, thread_limits: dict[str, str]) -> None:
        self.device, self.is_ready, self.start_time = device, False, time.monotonic()
        environment = os.environ | thread_limits | device.environment
        self.process, self.pipe = start_with_pipe(WORKER_CODE, environment)

    def send_trial(self) -> None:
        """Start the trial. Its timeout counts from now, after the worker's imports."""
        self.is_ready, self.start_time = True, time.monotonic()
        with suppress(OSError):  # a dead worker is detected when its pipe is read
            self.pipe.send((self.trial, self.device.name))

    def kill_process(self) -> int:
        kill_process_tree(self.process.pid)
        self.pipe.close()
        return self.process.wait()


class ProcessExecutor(TrainingExecutor):
    def __init__(self, job: Job, storage: Storage) -> None:
        super().__init__(job, storage)
        self._free_devices = assign_devices(self.problem.devices, self.capacity, self.problem.gpus)
        self._thread_limits = get_thread_limits(self.capacity, self.problem.cpus)
        self._idle_workers: list[Worker] = []
        self._busy_workers: dict[int, Worker] = {}
        self._worker_setup = WorkerSetup(job)

    def submit_trial(self, trial: Trial) -> None:
        if self._idle_workers:
            worker = self._idle_workers.pop()
        else:
            worker = Worker(self._free_devices.pop(), self._thread_limits)
        worker.trial, self._busy_workers[trial.id] = trial, worker
        if worker.is_ready:
            worker.send_trial()

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        timeout, workers = self.problem.timeout or math.inf, self._busy_workers.values()
        while True:
            signals.check()
            time_left = [w.start_time + timeout - time.monotonic() for w in workers if w.is_ready]
            # A dead worker's children can keep its pipe open, so it is also polled every second.
            readable = connection.wait([w.pipe for w in workers], max(min([1, *time_left]), 0))
            for trial_id, worker in self._busy_workers.items():
                if outcome := self._poll_worker(worker, worker.pipe in readable, on_report):
                    if outcome.error:
                        self.cancel_trial(trial_id)
                    else:
                        self._idle_workers.append(self._busy_workers.pop(trial_id))
                    return TrialResult(trial_id, outcome)

    def cancel_trial(self, trial_id: int) -> None:
        worker = self._busy_workers.pop(trial_id)
        worker.kill_process()
        self._free_devices.append(worker.device)

    def close(self) -> None:
        for worker in [*self._busy_workers.values(), *self._idle_workers]:
            worker.kill_process()

    def _poll_worker(
        self, worker: Worker, is_readable: bool, on_report: ReportHandler
    ) -> Outcome | None:
        """Return the outcome of the worker's trial, or None while it runs."""
        seconds = time.monotonic() - worker.start_time
        is_late = worker.is_ready and seconds >= (self.problem.timeout or math.inf)
        if is_readable or (is_late and worker.pipe.poll()):
            try:
                if (outcome := self._receive_message(worker, on_report)) or not is_late:
                    return outcome
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(1)
        elif not is_late and worker.process.poll() is None:
            return None
        exit_code = worker.kill_process()
        if is_late:
            outcome = self.build_timeout_outcome(seconds)
        else:
            outcome = _classify_death(worker, exit_code, seconds)
        return self.store_result(worker.trial.id, outcome).outcome

    def _receive_message(self, worker: Worker, on_report: ReportHandler) -> Outcome | None:
        """Answer the worker's next message. Raises `EOFError` if the worker has died."""
        if isinstance(message := worker.pipe.recv(), BaseException):
            raise message
        kind, content = message
        if kind == "started":
            worker.pipe.send((self.required, self.storage))
            worker.pipe.send_bytes(self._worker_setup.payload)
        elif kind == "loaded":
            worker.pipe.send_bytes(self._worker_setup.build_patch(content))
        elif kind == "ready":
            worker.send_trial()
        elif kind == "report":
            worker.pipe.send(on_report(worker.trial.id, content))
        return content if kind == "done" else None


def _classify_death(worker: Worker, exit_code: int, seconds: float) -> Outcome:
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    kind = classify_kill(to_signal_number(exit_code), worker.trial)
    if not worker.is_ready and kind is not FailureKind.INFRASTRUCTURE:
        raise UserError(f"A worker died while it was loading the objective ({cause}).")
    return Outcome({}, seconds, f"The worker died ({cause}).", kind)
