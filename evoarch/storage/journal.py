"""Stores the events of one run of trials. A journal has one line of JSON for each event.

An event's first key is its kind:

| kind | value | other keys | meaning |
|---|---|---|---|
| `known` | a list | | results from elsewhere: design, descriptors, metrics, error, folder |
| `ask` | trial id | genotype, design, descriptors, time | a new trial starts |
| `again` | trial id | time | an interrupted, lost or paused trial runs again |
| `report` | trial id | metrics, seconds, stop | its next step, and whether it is stopped there |
| `done` | trial id | metrics, seconds, error | its training exited; written by whoever ran it |
| `stop` | trial id | | a paused trial is stopped |
| `tell` | trial id | clock | the scheduler was told, at this elapsed time |
| `dependencies` | a dict | | files and variables that a trial was seen to use |
| `restart` | trial ids | | the algorithm restarts from all results; these trials run again |
| `end` | stop reason | retry | the run ended; the `retry` trials run again if it is resumed |

Where they apply, `ask` also has fidelity, level (its index), spending, lineage and the fields of
an `Origin`, such as parent_id; `report` has pause, or over for a trial longer than `budget.steps`;
and `done` has failure (a `FailureKind`), stopped (by the function itself) and dependencies. Both
`report` and `done` can have the function's `Declarations`, as declarations.
"""

import errno
import functools
import json
import os
import shutil
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from evoarch.errors import UserError
from evoarch.storage.layout import JOURNALS, RESERVE, get_journal_path
from evoarch.support.files import open_atomically, sync_directory
from evoarch.support.secrets import redact_secrets
from evoarch.training.outcome import Outcome

EVENT_KINDS = (
    *("known", "ask", "again", "report", "done"),
    *("stop", "tell", "dependencies", "restart", "end"),
)
RESERVE_BYTES = 2**16
"""The size of a file beside the journals. On a full disk it is deleted, to make space for the
results of the trials that are running."""

Event: TypeAlias = dict[str, Any]


class Storage(ABC):
    path: Path | None = None

    @abstractmethod
    def append_event(self, event: Event, *, durable: bool = False) -> None:
        """Append `event`. If `durable`, return only once it is on disk."""

    @abstractmethod
    def read_events(self) -> list[Event]: ...

    def append_result(self, trial_id: int, outcome: Outcome) -> None:
        return


class MemoryStorage(Storage):
    """For a run that cannot be resumed. Its `RunRecord` is the only copy of its events."""

    def append_event(self, event: Event, *, durable: bool = False) -> None:
        return

    def read_events(self) -> list[Event]:
        return []


class JournalStorage(Storage):
    """Several processes may append at once."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return JournalStorage, (self.path,)

    @functools.cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def append_event(self, event: Event, *, durable: bool = False) -> None:
        # A line starts with its newline, so that one truncated by a crash cannot corrupt the next.
        line = f"\n{json.dumps(event)}".encode()
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
            if durable:
                os.fsync(self._descriptor)
        except OSError as error:
            error.filename = str(self.path)
            raise

    def append_result(self, trial_id: int, outcome: Outcome) -> None:
        """Append a `done` event. A full disk raises `OSError`; a success is stored first, but not
        a failure, which the full disk may have caused."""
        event = build_result_event(trial_id, outcome)
        if outcome.error and shutil.disk_usage(self.path.parent).free < RESERVE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
        try:
            self.append_event(event, durable=True)
        except OSError:
            with suppress(OSError):
                self.path.with_name(RESERVE).unlink(missing_ok=True)
                self.append_event(event, durable=True)
            raise

    def read_events(self) -> list[Event]:
        """Read the complete events. One that a crash truncated or zeroed never took effect."""
        lines = self.path.read_bytes().split(b"\n") if self.path.exists() else []
        events = []
        for line_number, line in enumerate(lines, 1):
            text = line.partition(b"\0")[0]
            try:
                event = json.loads(text.decode())
            except ValueError:
                if text.startswith(b'{"') or b'{"'.startswith(text):
                    continue
                event = None
            if not isinstance(event, dict) or next(iter(event), None) not in EVENT_KINDS:
                raise UserError(
                    f"{self.path} is damaged: line {line_number} is not a search event."
                )
            events.append(event)
        return events


def build_result_event(trial_id: int, outcome: Outcome) -> Event:
    event = {"done": trial_id, "metrics": outcome.metrics, "seconds": outcome.seconds}
    for key in ("failure", "stopped", "dependencies", "declarations"):
        if value := getattr(outcome, key):
            event[key] = value
    return event | {"error": outcome.error and redact_secrets(outcome.error)}


def open_storage(directory: Path | None, run_index: int) -> Storage:
    """Open or create the journal of a run. Without a `directory`, nothing is written."""
    if directory is None:
        return MemoryStorage()
    (directory / JOURNALS).mkdir(exist_ok=True)
    (path := get_journal_path(directory, run_index)).touch()
    if not (reserve := path.with_name(RESERVE)).exists():
        with open_atomically(reserve, durable=False) as file:
            file.write(os.urandom(RESERVE_BYTES))
    for parent in (path.parent, directory, directory.parent):
        sync_directory(parent)
    return JournalStorage(path)
