"""The tables of results, and their concatenation."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

HISTORY_SCHEMA = {
    "run": pl.Int64,
    "evaluation": pl.Int64,
    "genotype": pl.String,
    "objective": pl.Float64,
    "cost": pl.Float64,
}


CURVES_SCHEMA = {"run": pl.Int64, "id": pl.Int64, "step": pl.Int64, "objective": pl.Float64}
TIMES_SCHEMA: dict[str, Any] = {
    "run": pl.Int64,
    "id": pl.Int64,
    "genotype": pl.String,
    "state": pl.String,
    "started": pl.Datetime("ms", "UTC"),
    "seconds": pl.Float64,
}


class Tables(NamedTuple):
    runs: pl.DataFrame
    history: pl.DataFrame
    known: pl.DataFrame = pl.DataFrame(schema=HISTORY_SCHEMA)
    """The results that a search started from, as rows of a history that cost nothing."""

    curves: pl.DataFrame = pl.DataFrame(schema=CURVES_SCHEMA)
    times: pl.DataFrame = pl.DataFrame(schema=TIMES_SCHEMA)
    """The timing of real trainings, including the running ones."""


def concatenate_frames(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames whose columns may differ."""
    frames = list(frames)
    has_same_schema = all(frame.schema == frames[0].schema for frame in frames)
    return pl.concat(frames, how="vertical" if has_same_schema else "diagonal_relaxed")


def stack_by_run(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames in the order of the runs. If they are in it already, nothing is copied."""
    frame = concatenate_frames(frames)
    return frame if frame["run"].is_sorted() else frame.sort("run", maintain_order=True)


def concatenate_tables(batches: Iterable[Tables]) -> Tables:
    return Tables(*map(stack_by_run, zip(*batches, strict=True)))


def build_column(name: str, values: list[Any]) -> pl.Series:
    """Build a column from JSON values. Unless they are all numbers or all booleans, it is text."""
    types = {type(value) for value in values} - {type(None)}
    if not (types <= {int, float} or types == {bool}):
        values = [None if value is None else _to_text(value) for value in values]
    return pl.Series(name, values, pl.Float64 if float in types and types <= {int, float} else None)


def _to_text(value: Any) -> str:
    """Parquet holds only valid UTF-8, which a file name in a traceback need not be."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace").decode()


def with_known(history: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    return stack_by_run([known, history]) if len(known) else history


def add_lineage_columns(history: pl.DataFrame, rows: list[dict[str, Any]]) -> pl.DataFrame:
    """A name that `history` has already gets a trailing underscore."""
    for name in dict.fromkeys(name for row in rows for name in row):
        column_name = name
        while column_name in history:
            column_name += "_"
        column = build_column(column_name, [row.get(name) for row in rows])
        history = history.with_columns(column.cast(pl.String) if name == "parent" else column)
    return history
