"""Builds the flat table of a search's trials, with a column for each gene."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from evoarch.config.job import SEED_MODULUS, compute_base_seed
from evoarch.storage.tables import build_column

LEADING_COLUMNS = ("run", "id", "state", "objective")


def build_trial_rows(history: pl.DataFrame, times: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Join the history with each trial's state, times and seed. Running trials get a row too."""
    rows = history.drop("cost", "trial_state", "total_steps", strict=False)
    if len(times):
        rows = times.join(
            rows.drop("genotype"), ["run", "id"], "left", suffix="_metric", maintain_order="left"
        )
    elif "error" in rows:  # format 1 has no table of times
        is_complete = pl.col("error").is_null()
        state = pl.when(is_complete).then(pl.lit("complete")).otherwise(pl.lit("failed"))
        seconds = history.select(pl.col("cost").diff().fill_null(pl.col("cost")).over("run"))
        rows = rows.with_columns(state=state, seconds=seconds.to_series())
    elif "trial_state" in history:
        rows = rows.with_columns(state=history["trial_state"])
    if "id" in rows:
        base_seeds = {run: compute_base_seed(seed, run) for run in rows["run"].unique()}
        base_seed = pl.col("run").replace_strict(base_seeds, return_dtype=pl.Int64)
        rows = rows.with_columns(seed=(base_seed + pl.col("id")) % SEED_MODULUS)
    return rows


def build_trial_table(rows: pl.DataFrame, genes: pl.DataFrame) -> pl.DataFrame:
    """Replace the genotype with the gene columns, which follow the `LEADING_COLUMNS`."""
    rows = rows.drop("genotype")
    leading = [rows[name] for name in LEADING_COLUMNS if name in rows]
    trailing = [column for column in rows if column.name not in LEADING_COLUMNS]
    return pl.DataFrame([*leading, *rename_collisions(genes, rows.columns, "_gene"), *trailing])


def build_gene_columns(designs: Iterable[dict[str, Any]]) -> pl.DataFrame:
    """Build a column for each gene, named by its path, such as `layers[0].width`.

    A list also gets a column for its `length`. An inactive gene is null, and the value None is
    the text "None".
    """
    rows = [dict(_flatten_design(design, "")) for design in designs]
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame([build_column(name, [row.get(name) for row in rows]) for name in names])


def _flatten_design(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _flatten_design(child, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        yield f"{path}.length", len(value)
        for index, child in enumerate(value):
            yield from _flatten_design(child, f"{path}[{index}]")
    else:
        yield path, "None" if value is None else value


def rename_collisions(
    columns: Iterable[pl.Series], used_names: Iterable[str], suffix: str
) -> list[pl.Series]:
    """Append `suffix` to each column's name until no other column has that name."""
    used_names, renamed = set(used_names), []
    for column in columns:
        name = column.name
        while name in used_names:
            name += suffix
        used_names.add(name)
        renamed.append(column.alias(name))
    return renamed


def resolve_trial_directory(name: str | None, output_directory: Path | None) -> Path | None:
    """Resolve a value of the `folder` column, which is absolute only for a known result."""
    if name and (output_directory or Path(name).is_absolute()):
        return Path(os.path.normpath((output_directory or Path()) / name))
    return None


def build_directory_column(
    column_name: str, names: Iterable[str | None], output_directory: Path | None
) -> pl.Series:
    """Build a text column of absolute paths from values of the `folder` column."""
    paths = (resolve_trial_directory(name, output_directory) for name in names)
    return pl.Series(column_name, [path and str(path) for path in paths], pl.String)
