import os
import time
from contextlib import closing

from evoarch.cli.worker_pool import WorkerLostError, WorkerPool
from evoarch.errors import FailureKind


def test_killed_worker_does_not_interrupt_a_running_call(tmp_path):
    marker = tmp_path / "reported"

    def wait_for_marker():
        while not marker.exists():
            time.sleep(0.01)
        return "finished"

    calls = {0: wait_for_marker, 1: lambda: os.kill(os.getpid(), 9)}
    with closing(WorkerPool(2, None)) as pool:
        results = pool.run_calls(calls)
        key, error = next(results)
        assert key == 1 and isinstance(error, WorkerLostError) and "SIGKILL" in str(error)
        marker.touch()
        assert list(results) == [(0, "finished")]


def test_call_that_exceeds_the_timeout_fails():
    with closing(WorkerPool(1, 0.1)) as pool:
        ((_, error),) = pool.run_calls({0: lambda: time.sleep(600)})
    assert error.kind == FailureKind.TIMEOUT
