"""Runs one search in all the processes that `torchrun` has started.

Rank 0 is the leader: it runs the search, and alone writes its results. The others train each of
its trials with it, and get the result at the end.
"""

import itertools
import json
import math
import os
import queue
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import connection
from pathlib import Path
from typing import Any

from evoarch.errors import UserError
from evoarch.support.serialization import deserialize_object, serialize_object
from evoarch.training import process_group
from evoarch.training.channel import Endpoint, Server
from evoarch.training.ranks import (
    CHANNEL_VARIABLE,
    UNWIND_TIMEOUT,
    RankConnections,
    create_timeout_error,
    run_rank,
)

JOIN_TIMEOUT = 600
"""Seconds between the first and the last rank's call of `evoarch.search`."""

followers: list[connection.Connection] = []
"""In the leader, during a search: a connection to each other rank."""

_search_indices, _trial_indices = itertools.count(), itertools.count(1)


def is_launched() -> bool:
    """Return whether this is one of several processes that `torchrun` has started for a search."""
    return CHANNEL_VARIABLE not in os.environ and int(os.environ.get("ROLE_WORLD_SIZE", 1)) > 1


def is_leader() -> bool:
    return os.environ["RANK"] == "0"


@contextmanager
def lead_search() -> Iterator[None]:
    """Run the trials within this block on all ranks."""
    try:
        _accept_followers(_get_endpoint_path(), int(os.environ["ROLE_WORLD_SIZE"]) - 1)
        yield
    finally:
        while followers:
            followers.pop().close()


def send_result(result: Any) -> None:
    """Make `follow_search` return `result` on the other ranks."""
    for follower in followers:
        follower.send(("result", result))


def follow_search(task: Any) -> Any:
    """Call `task` for each of the leader's trials, and return the search's result."""
    with _connect_to_leader(_get_endpoint_path()) as leader:
        try:
            while (message := leader.recv())[0] == "trial":
                pickled_design, context = message[1]
                error = run_rank(leader, task, deserialize_object(pickled_design), context)
                if error and not leader.poll(UNWIND_TIMEOUT):
                    raise create_timeout_error(error)
                _reset_group(*leader.recv())
        except (EOFError, ConnectionError):
            raise UserError("The search has ended with an error on rank 0.") from None
    return message[1]


class SharedTrial:
    """The leader's side of one trial."""

    def __init__(self, ranks: RankConnections, design: Any, context: Any) -> None:
        self._ranks, self._backend = ranks, process_group.get_backend()
        ranks.connections += followers
        ranks.send_message(("trial", (serialize_object(design), context)))

    def finish_trial(self, has_raised: bool) -> None:
        """Wait for the followers, and leave every rank's process group as the next trial expects.

        A group that the script or Accelerate has created is kept, or created again after an
        exception, which may have left a collective unfinished. Any other is the trial's own.
        """
        keeps_group = self._backend is not None or process_group.is_cached_by_accelerate()
        backend = (self._backend or process_group.get_backend()) if keeps_group else None
        if has_raised:
            process_group.destroy_group()
        if not self._ranks.wait_for_answers(UNWIND_TIMEOUT if has_raised else math.inf):
            raise create_timeout_error(None)
        must_reset = has_raised or self._ranks.poll_error() is not None or not keeps_group
        message = (must_reset, next(_trial_indices), backend)
        self._ranks.send_message(message)
        _reset_group(*message)


def _reset_group(must_reset: bool, trial_index: int, backend: str | None) -> None:
    if must_reset:
        process_group.destroy_group()
        process_group.prepare_group(trial_index, backend)


def _get_endpoint_path() -> Path:
    """Return a path that is the same on all ranks, and new for each search."""
    if (world_size := os.environ["ROLE_WORLD_SIZE"]) != os.environ["LOCAL_WORLD_SIZE"]:
        raise UserError(
            f"torchrun has started this search on {world_size} processes of several machines, but "
            "its ranks must share one. Start torchrun from the search, with problem=command."
        )
    launch = "-".join(os.environ[name] for name in ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"))
    return Path(tempfile.gettempdir(), f"evoarch-{os.getuid()}-{launch}-{next(_search_indices)}")


def _accept_followers(path: Path, follower_count: int) -> None:
    """Publish an endpoint at `path`, readable by this user only, until all have connected."""
    connections = queue.Queue[connection.Connection]()
    server = Server(connections.put)
    try:
        descriptor, temporary_path = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "w") as file:
            json.dump(server.endpoint, file)
        Path(temporary_path).replace(path)
        followers.extend(connections.get(timeout=JOIN_TIMEOUT) for _ in range(follower_count))
    except queue.Empty:
        raise _create_join_error() from None
    finally:
        server.close()
        path.unlink(missing_ok=True)


def _connect_to_leader(path: Path) -> connection.Connection:
    end = time.monotonic() + JOIN_TIMEOUT
    while time.monotonic() < end:
        # The file may be missing yet, or left by a killed launch.
        with suppress(OSError), path.open() as file:
            if os.fstat(file.fileno()).st_uid == os.getuid():
                return Endpoint(*json.load(file)).connect()
        time.sleep(0.05)
    raise _create_join_error()


def _create_join_error() -> UserError:
    return UserError(
        f"Under torchrun every rank must call evoarch.search, but not all did in {JOIN_TIMEOUT} s."
    )
