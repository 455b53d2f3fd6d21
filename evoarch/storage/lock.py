"""Locks an output directory for a job."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evoarch.config.job import Job
from evoarch.errors import RepeatedFailureError, UserError
from evoarch.identity.dependencies import DEPENDENCIES_FILE
from evoarch.storage.directory import (
    TABLE_FILES,
    BenchmarkDirectory,
    OutputDirectory,
    TrialDirectory,
)
from evoarch.storage.layout import (
    CHECKPOINTS,
    EVALUATIONS,
    JOURNALS,
    LOCK,
    MANIFEST,
    RESERVE,
    SWEEP,
    has_results,
)
from evoarch.storage.reader import StoredJob
from evoarch.support.files import format_path
from evoarch.support.locks import acquire_lock

_RESUMABLE_ERRORS = (KeyboardInterrupt, SystemExit, OSError, RepeatedFailureError)


@contextmanager
def lock_output_directory(
    path: Path, job: Job, *, reopen: bool, wait: bool = True
) -> Iterator[OutputDirectory]:
    """Lock a directory for a job. After an error it holds what was finished, or is removed.

    Args:
        reopen: Whether to resume runs that have ended.
        wait: Whether to wait for another process that holds the lock.
    """
    validate_output_directory(path)
    path.mkdir(parents=True, exist_ok=True)
    with acquire_lock(path / LOCK, wait=wait):
        directory: OutputDirectory | None = None
        try:
            if job.problem.requires_training:
                directory = TrialDirectory(path, job, reopen)
            else:
                directory = BenchmarkDirectory(path, job)
            yield directory
        except BaseException as error:
            with suppress(OSError):
                if directory:
                    directory.write_checkpoint()
                    directory.record_side_effects()
                if _is_unused(path):
                    shutil.rmtree(path)
            if isinstance(error, _RESUMABLE_ERRORS) and has_results(path):
                name = format_path(path)
                error.add_note(f"What is finished is kept: add output={name} to continue.")
            raise


def _is_unused(path: Path) -> bool:
    names = {child.name for child in path.iterdir()}
    journals = (file for file in path.glob(f"{JOURNALS}/*") if file.name != RESERVE)
    has_events = any(file.stat().st_size for file in journals)
    return names <= {MANIFEST, LOCK, JOURNALS, DEPENDENCIES_FILE} and not has_events


def validate_output_directory(path: Path) -> None:
    """Raise a `UserError` if a job would overwrite other files there."""
    if path.exists() and not path.is_dir():
        raise UserError(f"The output {path} is a file, not a directory. Name another output.")
    if (path / MANIFEST).exists():
        _ = StoredJob(path).manifest  # rejects another program's file of that name
        return
    for name in (*TABLE_FILES, CHECKPOINTS, JOURNALS, SWEEP, EVALUATIONS):
        if (path / name).exists():
            raise UserError(f"{path} holds other results ({name}). Name another output.")
