"""Validated reading of the Parquet tables in the data store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from evoarch.errors import UserError

if TYPE_CHECKING:
    import polars as pl


class FileVersion(NamedTuple):
    """A path with its modification time in nanoseconds and its size, for use as a cache key."""

    path: Path
    changed: int
    size: int


def file_version(path: Path) -> FileVersion | None:
    """Return the current version of the file at `path`, or None if there is no such file."""
    if not path.is_file():
        return None
    status = path.stat()
    return FileVersion(path.resolve(), status.st_mtime_ns, status.st_size)


def is_parquet(path: Path) -> bool:
    """Return whether the file at `path` starts with Parquet's magic bytes."""
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_table(
    path: Path,
    schema: Mapping[str, Any],
    remedy: str = "",
    rows: "pl.Expr | bool" = True,
    optional: Sequence[str] = (),
) -> tuple["pl.DataFrame", str]:
    """Read columns from a Parquet file, ignoring the letter case of their names.

    Args:
        path: The file.
        schema: The Polars type of each column to read, by its lower-case name.
        remedy: A sentence to append to error messages.
        rows: A filter for the rows.
        optional: The columns of `schema` that may be missing.

    Returns:
        The frame, and the `source` entry of the file's metadata or else the file's name.

    Raises:
        UserError: If a required column is missing, or the file is damaged.
    """
    import polars as pl

    try:
        scan = pl.scan_parquet(path, glob=False)
        present = {name.strip().lower(): name for name in scan.collect_schema().names()}
        schema = {
            name: dtype for name, dtype in schema.items() if name in present or name not in optional
        }
        if missing := [name for name in schema if name not in present]:
            available = ", ".join(present.values())
            raise UserError(
                f"{path} lacks the columns {', '.join(missing)}. It has: {available}. {remedy}"
            )
        columns = [pl.col(present[name]).cast(dtype).alias(name) for name, dtype in schema.items()]
        frame = scan.select(columns).filter(rows).collect()
        with path.open("rb") as file:
            return frame, pl.read_parquet_metadata(file).get("source", path.name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged: {cause}. {remedy}".strip()) from None
