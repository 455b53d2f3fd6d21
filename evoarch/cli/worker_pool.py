"""The worker processes of the joblib launcher. joblib is imported only when they are used."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from typing import Any, NamedTuple

from evoarch.errors import FailureKind, TrialError
from evoarch.support.processes import exit_with_parent
from evoarch.support.signals import TerminationSignal

POLL_SECONDS = 0.1


class WorkerLostError(TrialError):
    """A worker process ended without returning its job's result."""


class _RunningCall(NamedTuple):
    key: int
    executor: Any
    deadline: float


class WorkerPool:
    """Gives each worker its own executor: one executor kills all of its workers if one dies.

    Args:
        n_jobs: The number of workers, as in joblib: -1 is one for each core.
        timeout: The number of seconds after which a call's worker is killed, or None.
    """

    def __init__(self, n_jobs: int, timeout: float | None) -> None:
        import joblib

        self._worker_count = joblib.effective_n_jobs(n_jobs)
        self._timeout = timeout or math.inf
        self._idle_executors: list[Any] = []
        self._running: dict[futures.Future[Any], _RunningCall] = {}

    def run_calls(self, calls: Mapping[int, Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        """Yield each call's key with its return value or its exception, as it ends."""
        waiting = deque(calls.items())
        while waiting or self._running:
            while waiting and len(self._running) < self._worker_count:
                self._submit_call(*waiting.popleft())
            futures.wait(self._running, POLL_SECONDS, futures.FIRST_COMPLETED)
            for future, call in list(self._running.items()):
                if future.done() or time.monotonic() > call.deadline:
                    yield call.key, self._collect_result(future)

    def close(self) -> None:
        """Let idle workers exit, and kill the others."""
        for call in self._running.values():
            call.executor.shutdown(kill_workers=True)
        for executor in self._idle_executors:
            executor.shutdown()

    def _submit_call(self, key: int, call: Callable[[], Any]) -> None:
        executor = self._idle_executors.pop() if self._idle_executors else self._create_executor()
        try:
            future = executor.submit(call)
        except futures.BrokenExecutor:  # its worker was killed while it was idle
            self._submit_call(key, call)
        else:
            self._running[future] = _RunningCall(key, executor, time.monotonic() + self._timeout)

    def _create_executor(self) -> Any:
        import joblib
        from joblib.externals import loky
        from joblib.parallel import LokyBackend

        thread_count = str(max(joblib.cpu_count() // self._worker_count, 1))
        thread_limits = {
            name: os.environ.get(name, thread_count) for name in LokyBackend.MAX_NUM_THREADS_VARS
        }
        return loky.ProcessPoolExecutor(
            1, initializer=exit_with_parent, initargs=(os.getpid(),), env=thread_limits
        )

    def _collect_result(self, future: futures.Future[Any]) -> Any:
        executor = self._running.pop(future).executor
        if not future.done():
            executor.shutdown(kill_workers=True)
            message = f"The job exceeded hydra.launcher.timeout={self._timeout} seconds."
            return TrialError(message, FailureKind.TIMEOUT)
        error = future.exception()
        if isinstance(error, futures.BrokenExecutor | TerminationSignal):
            executor.shutdown(kill_workers=True)
            detail = " ".join(str(error).split("\nDetailed tracebacks")[0].split())
            return WorkerLostError(f"The worker process was killed. {detail}")
        self._idle_executors.append(executor)
        return error if isinstance(error, Exception) else future.result()
