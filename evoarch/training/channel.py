"""Carries reports from a trial's child processes to the process that runs the trial.

The channel is a Unix socket or a named pipe, and both ends prove that they know a random key
before any pickle is read.
"""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import AuthenticationError, connection
from typing import Any, NamedTuple

from evoarch.errors import AbortSearch, Stopped, UserError
from evoarch.training.cloning import Declarations
from evoarch.training.outcome import to_metrics
from evoarch.training.process_group import get_rank, get_rank_variable
from evoarch.training.reporting import Reporter

POLL_SECONDS = 0.005


class Endpoint(NamedTuple):
    """What a client needs to connect to a `Server`."""

    address: str
    key: str

    def connect(self) -> connection.Connection:
        return connection.Client(self.address, authkey=self.key.encode())


class Server:
    """Passes each authenticated connection to `serve`, in a thread of its own."""

    def __init__(self, serve: Callable[[connection.Connection], None]) -> None:
        # An abstract socket leaves no file behind when this process is killed.
        address = f"\0evoarch-{secrets.token_hex(8)}" if sys.platform == "linux" else None
        self._listener, self._serve, self._is_closed = connection.Listener(address), serve, False
        self.endpoint = Endpoint(os.fsdecode(self._listener.address), secrets.token_hex(32))
        self._thread = threading.Thread(target=self._accept_clients, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            connection.Client(self.endpoint.address).close()  # ends the blocking `accept`
        self._thread.join()

    def _accept_clients(self) -> None:
        with self._listener:
            while (client := self._listener.accept()) and not self._is_closed:
                threading.Thread(target=self._serve_client, args=(client,), daemon=True).start()
            client.close()

    def _serve_client(self, client: connection.Connection) -> None:
        with suppress(EOFError, OSError, AuthenticationError):
            connection.deliver_challenge(client, self.endpoint.key.encode())
            connection.answer_challenge(client, self.endpoint.key.encode())
            self._serve(client)


class ReportService:
    """Executes the calls of `RemoteReporter`s on the trial's `Reporter`."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._lock, self._is_closed = reporter, threading.Lock(), False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def answer_call(
        self, method: str, arguments: Sequence[Any], declarations: Declarations
    ) -> tuple[int, bool, BaseException | None]:
        """Return the step count, whether that step is the best, and the exception to raise."""
        reporter, error = self._reporter, None
        with self._lock:
            try:
                if self._is_closed:
                    raise Stopped("This trial has ended.")
                reporter.declarations.update(declarations)
                getattr(reporter, method)(*arguments)
            except BaseException as raised:
                error = raised
            return reporter.step, reporter.is_best_step, error

    def wait_for_step(self, step: int) -> tuple[int, bool, BaseException | None]:
        """Answer a rank above 0 once the search has decided on rank 0's report of `step`."""
        reporter = self._reporter
        while reporter.accepted_step < step:
            if reporter.must_exit or self._is_closed:
                return step, False, Stopped("The search has stopped this trial.")
            time.sleep(POLL_SECONDS)
        best_report = reporter.best_report
        return step, best_report is not None and best_report.step == step, None


class RemoteReporter:
    """Takes the place of the `Reporter` in another process.

    Rank 0 sends its reports. Each other rank only counts its own, and waits for the decision on
    rank 0's report of the same step, so that all ranks raise `Stopped` together.
    """

    last_report = None
    """The reports stay in the trial's process."""

    def __init__(self, endpoint: Endpoint, required: Sequence[str], step: int) -> None:
        self._endpoint, self.required, self.step = endpoint, required, step
        self.declarations, self.is_best_step = Declarations(), False
        self._rank_variable = get_rank_variable()

    def send_report(self, value: Any, can_pause: bool = True) -> None:
        self._call_method("send_report", to_metrics(value, self.required), can_pause, steps=1)

    def skip_steps(self, steps: int, metrics: Sequence[Any] = ()) -> None:
        self._call_method("skip_steps", steps, metrics, steps=steps)

    def append_steps(self, metrics: Sequence[Any]) -> None:
        self._call_method("append_steps", metrics, steps=len(metrics))

    def hold_reports(self, holder: Any) -> None:
        raise AbortSearch(
            "iterate_epochs cannot run in a child process or on several ranks. Save a checkpoint "
            "on rank 0, and call context.resume and context.report on every rank."
        )

    def release_reports(self) -> None:
        self._call_method("release_reports")

    def keep_best(self) -> None:
        self._call_method("keep_best")

    def set_result(self, metrics: dict[str, Any]) -> None:
        self._call_method("set_result", metrics)

    def _call_method(self, method: str, *arguments: Any, steps: int = 0) -> None:
        """Call `method` in the trial's process. It advances the step count by `steps`."""
        request: tuple[Any, ...] = ("call", method, arguments, self.declarations)
        try:
            with self._endpoint.connect() as server:
                server.send(
                    ("wait", self.step + steps) if get_rank(self._rank_variable) else request
                )
                self.step, self.is_best_step, error = server.recv()
        except (OSError, EOFError):
            raise UserError(
                f"Process {os.getpid()} cannot report: its trial has ended, or runs on another "
                "machine."
            ) from None
        if error:
            raise error
