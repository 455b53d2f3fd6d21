"""An exclusive lock on a directory or a file, between processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from evoarch.errors import UserError

logger = logging.getLogger(__name__)

SOFT_LOCK_TIMEOUT = 5
"""Without `flock`, a lock is a marker file, which a crash on another machine leaves behind. So
waiting for such a lock times out after this many seconds."""


@contextmanager
def acquire_lock(path: Path, *, wait: bool = True) -> Iterator[None]:
    lock = filelock.FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if isinstance(lock, filelock.SoftFileLock):
            _acquire_soft_lock(lock, path)
        elif wait:
            logger.info(f"Waiting for another process that is working in {path.parent}")
            lock.acquire()
        else:
            raise UserError(
                f"{path.parent} is in use. Close the search that has it open."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _acquire_soft_lock(lock: filelock.BaseFileLock, path: Path) -> None:
    try:
        lock.acquire(SOFT_LOCK_TIMEOUT)
    except filelock.Timeout:
        raise UserError(
            f"{path.parent} is in use, or was when a process was killed: this file system cannot "
            f"tell. If nothing is running there, delete {path} and try again."
        ) from None
