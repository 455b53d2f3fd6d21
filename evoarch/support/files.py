"""Atomic file writes, and paths in messages."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    import polars as pl

__all__ = ["open_atomically"]


__all__ = ["open_atomically"]


def format_path(path: Path | None) -> str:
    """Format `path` for a message: relative to the current directory, if it is inside it."""
    current = Path.cwd()
    return str(path.relative_to(current) if path and path.is_relative_to(current) else path or "")


@contextmanager
def open_atomically(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success. If `durable`, sync it to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
        if durable:
            sync_directory(path.parent)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_directory(directory: Path) -> None:
    """Sync the entries of `directory` to disk, where the system supports it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_parquet(
    frame: "pl.DataFrame", path: Path, metadata: Mapping[str, str] | None = None
) -> None:
    # Through memory, so that a full disk is an OSError with its errno, which Polars would drop.
    buffer = BytesIO()
    frame.write_parquet(buffer, metadata=dict(metadata) if metadata else None)
    with open_atomically(path) as file:
        file.write(buffer.getbuffer())
