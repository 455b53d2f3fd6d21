"""Runs one trial on several ranks, each of which has executed the user's script.

Rank 0 sends the trial. Every other rank calls the training function, and answers with the
exception that it raised, or None. Rank 0 ends the trial once it has all the answers.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import connection
from typing import Any, NoReturn

from evoarch.errors import AbortSearch, Stopped, TrialError, UserError
from evoarch.support import signals
from evoarch.support.serialization import deserialize_object
from evoarch.training import process_group
from evoarch.training.channel import Endpoint
from evoarch.training.failures import classify_exception

CHANNEL_VARIABLE = "EVOARCH_CHANNEL"
"""The id of the process that runs a trial, and its `Endpoint`."""

UNWIND_TIMEOUT = 300
"""Seconds for the other ranks to leave the training function after one of them has raised."""


class RankConnections:
    """Rank 0's connections to the other ranks of one trial."""

    def __init__(self) -> None:
        self.connections: list[connection.Connection] = []
        self._answers: dict[connection.Connection, Exception | None] = {}

    def send_message(self, message: Any) -> None:
        for rank in list(self.connections):
            with suppress(OSError):  # its exit is detected when its answer is read
                rank.send(message)

    def poll_error(self, timeout: float = 0) -> Exception | None:
        """Read the answers that have arrived, and return the first exception."""
        waiting = [rank for rank in self.connections if rank not in self._answers]
        for rank in connection.wait(waiting, timeout) if waiting else ():
            assert isinstance(rank, connection.Connection)
            try:
                self._answers[rank] = rank.recv()
            except (EOFError, OSError):
                self._answers[rank] = TrialError("The process of another rank has died.")
        return next(filter(None, self._answers.values()), None)

    def wait_for_answers(self, timeout: float) -> bool:
        """Return whether all ranks have answered within `timeout` seconds."""
        end = time.monotonic() + timeout
        while len(self._answers) < len(self.connections) and time.monotonic() < end:
            signals.check()
            self.poll_error(0.1)
        return len(self._answers) == len(self.connections)


def run_rank(leader: connection.Connection, task: Any, design: Any, context: Any) -> Any:
    """Call `task` on a rank above 0, and answer `leader`. Return the exception that was sent."""
    error: Exception | None = None
    try:
        if isinstance(returned := task(design, context), Iterator):
            for value in returned:
                context.report(value)
    except (Stopped, AbortSearch) as raised:
        error = Stopped(str(raised)) if isinstance(raised, Stopped) else AbortSearch(str(raised))
    except (Exception, SystemExit) as raised:
        message = f"Rank {process_group.get_rank()} failed:\n{traceback.format_exc()}"
        error = TrialError(message, classify_exception(raised))
    returned = None  # a generator holds the model
    leader.send(error)
    if error:
        process_group.destroy_group()
    return error


def create_timeout_error(cause: Any) -> UserError:
    return AbortSearch(
        f"One rank left the training function, and {UNWIND_TIMEOUT} s later another is still "
        f"in it. Call context.report and raise Stopped on all ranks.\n{cause or ''}"
    )


def encode_endpoint(endpoint: Endpoint) -> str:
    """Return the value of `CHANNEL_VARIABLE`. An address may contain a null character."""
    return f"{os.getpid()} {endpoint.address.encode().hex()} {endpoint.key}"


def join_parent_trial(fallback_task: Any = None) -> None:
    """If Lightning's `ddp` strategy has started this script as a rank, train and then exit.

    Args:
        fallback_task: This process's training function, in case the parent's cannot be pickled.
    """
    parent_id, *fields = os.environ.get(CHANNEL_VARIABLE, "0").split()
    if not fields or int(parent_id) != os.getppid() or os.environ.get("LOCAL_RANK", "0") == "0":
        return
    try:
        leader = Endpoint(bytes.fromhex(fields[0]).decode(), fields[1]).connect()
        leader.send(("join",))
        pickled_task, pickled_design, context = leader.recv()
    except (OSError, EOFError):  # the trial has ended already
        _exit_process()
    del os.environ[CHANNEL_VARIABLE]
    task = deserialize_object(pickled_task) if pickled_task else fallback_task
    threading.Thread(target=_exit_after_trial, args=(leader,), daemon=True).start()
    if error := run_rank(leader, task, deserialize_object(pickled_design), context):
        time.sleep(UNWIND_TIMEOUT)
        raise create_timeout_error(error)
    threading.Event().wait()


def _exit_after_trial(leader: connection.Connection) -> None:
    with suppress(OSError, EOFError):
        leader.recv()
    _exit_process()


def _exit_process() -> NoReturn:
    """Exit with status 0: Lightning kills rank 0, and so the search, after any other status."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(ValueError, OSError):
            stream.flush()
    os._exit(0)
