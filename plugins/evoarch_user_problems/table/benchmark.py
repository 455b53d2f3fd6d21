"""Conversion of a file's columns to a space and its recorded trainings."""

import functools
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from evoarch import Choice, Columns, Floats, Ints, Ordered, UserError
from evoarch.data import FileVersion, RecordedTrainings
from evoarch.data.user_tables import UserTable, read_user_table
from evoarch.errors import unknown
from evoarch.identity import digest
from evoarch_user_problems.table.curves import STEP_COUNT, Curves, build_curves, select_rows
from evoarch_user_problems.table.space import ListedSpace


class TableLayout(NamedTuple):
    """The options of `TableProblem` that determine how its file is read."""

    genes: tuple[str, ...]
    metrics: tuple[str, ...]
    cost: str | None
    held_out: tuple[str, ...]
    decimal: str | None
    step: str | None
    min_steps: int | None
    fidelity: str | None
    fidelities: tuple[Any, ...] | None

    @property
    def numeric_columns(self) -> list[str]:
        return [*self.metrics, *self.held_out, *([self.cost] if self.cost else [])]

    @property
    def visible_columns(self) -> list[str]:
        """The numeric columns that a search sees."""
        return [name for name in self.numeric_columns if name not in self.held_out]


class Benchmark(NamedTuple):
    """The content of a table. `trainings` are those of the full fidelity."""

    space: ListedSpace
    trainings: RecordedTrainings
    notes: tuple[str, ...]
    fingerprints: dict[str, str]
    curves_by_fidelity: dict[Any, Curves]
    """Empty unless the table has a step or a fidelity column."""


@functools.lru_cache(maxsize=4)
def load_benchmark(file: FileVersion, layout: TableLayout) -> Benchmark:
    """Read and validate a table.

    Raises:
        UserError: If a column is missing or a cell is invalid. The message names the row.
    """
    names = [*layout.genes, *layout.numeric_columns, *filter(None, (layout.step, layout.fidelity))]
    table = read_user_table(file.path, names, layout.decimal)
    genes = pl.DataFrame([table.values(name) for name in layout.genes])
    is_blank = pl.all().is_null() | pl.all().cast(pl.String).is_in(["-", "–"])
    if len(blank_rows := genes.select(pl.all_horizontal(is_blank)).to_series().arg_true()):
        reason = "belongs to no design: all genes are empty"
        raise table.error(layout.genes[0], blank_rows[0], reason)
    domains, codes = zip(*map(_encode_gene, genes), strict=True)
    declaration, genotypes = dict(zip(layout.genes, domains, strict=True)), np.column_stack(codes)
    space = ListedSpace(declaration, genotypes)
    keys, columns = space.keys(genotypes), _read_numeric_columns(table, layout)
    if not (layout.step or layout.fidelity):
        trainings = RecordedTrainings(keys, columns)
        data_hash = trainings.fingerprint(*layout.visible_columns)
        notes = _describe_trainings(table, keys, trainings)
        return Benchmark(space, trainings, notes, {"space": digest(space), "data": data_hash}, {})

    rows_by_fidelity = _group_rows_by_fidelity(table, layout)
    numeric_genes = [gene.cast(pl.Float64).to_numpy() for gene in genes if gene.dtype.is_numeric()]
    curves_by_fidelity, data_hash = _load_curves(
        table, layout, keys, columns, numeric_genes, rows_by_fidelity
    )
    *_, full_rows = rows_by_fidelity.values()
    *_, full_curves = curves_by_fidelity.values()
    for fidelity, curves in curves_by_fidelity.items():
        for row in full_rows[curves.trainings.lacks(keys[full_rows])]:
            reason = f"is of a design with no row at {fidelity}"
            raise table.error(str(layout.fidelity), row, reason)
    space = ListedSpace(declaration, genotypes[full_rows])
    fingerprints = {"space": digest(space), "data": data_hash}
    notes = (_describe_curves(full_curves, layout),)
    return Benchmark(space, full_curves.trainings, notes, fingerprints, curves_by_fidelity)


def _encode_gene(column: pl.Series) -> tuple[Any, Ints]:
    """Return the gene's domain and each row's code. An empty cell is the value None."""
    values = column.unique().sort()
    codes = column.rank("dense").cast(pl.Int64).fill_null(0) - (not column.null_count())
    return (Ordered if column.dtype.is_numeric() else Choice)(values.to_list()), codes.to_numpy()


def _read_numeric_columns(table: UserTable, layout: TableLayout) -> Columns:
    columns = {
        name: table.seconds(name) if name == layout.cost else table.numbers(name)
        for name in layout.numeric_columns
    }
    if layout.cost:
        costs = columns[layout.cost]
        costs[np.isnan(costs) & np.isnan(columns[layout.metrics[0]])] = 0  # failed trainings
        for row in np.flatnonzero(~(np.isfinite(costs) & (costs >= 0))).tolist():
            raise table.error(layout.cost, row, "is no cost: it must be a number from 0 up")
        if not costs.any():
            raise UserError(f"{table.path}: every cost in {layout.cost!r} is 0.")
    return columns


def _group_rows_by_fidelity(table: UserTable, layout: TableLayout) -> dict[Any, Ints]:
    """Use the requested fidelities, or else every number in the column in ascending order."""
    if not (name := layout.fidelity):
        return {None: np.arange(len(table.columns))}
    column = table.values(name)
    for row in column.is_null().arg_true():
        raise table.error(name, row, "is no fidelity")
    present = column.unique().sort().to_list()
    if layout.fidelities is None and not column.dtype.is_numeric():
        raise UserError(f"Set problem.fidelities to {present}, ordered from low to full fidelity.")
    for fidelity in layout.fidelities or ():
        if fidelity not in present:
            raise unknown(f"fidelity in the column {name!r}", fidelity, map(str, present))
    return {
        fidelity: (column == fidelity).arg_true().to_numpy()
        for fidelity in layout.fidelities or present
    }


def _load_curves(
    table: UserTable,
    layout: TableLayout,
    keys: Ints,
    columns: Columns,
    numeric_genes: list[Floats],
    rows_by_fidelity: dict[Any, Ints],
) -> tuple[dict[Any, Curves], str]:
    """Return the curves of each fidelity, and a hash of what a search sees of them."""
    steps = table.numbers(layout.step) if layout.step else np.zeros(len(keys))
    for row in np.flatnonzero(np.isnan(steps)).tolist():
        raise table.error(str(layout.step), row, "is no step")
    curves_by_fidelity, hashes = {}, []
    for fidelity, rows in rows_by_fidelity.items():
        selected, genes = select_rows(columns, rows), [gene[rows] for gene in numeric_genes]
        curves = build_curves(
            keys[rows], steps[rows], selected, layout.cost, genes, layout.min_steps
        )
        curves_by_fidelity[fidelity] = curves
        points = RecordedTrainings(keys[rows], selected | {STEP_COUNT: steps[rows]})
        hashes.append(points.fingerprint(*layout.visible_columns, STEP_COUNT))
        if curves.truncated_count:
            hashes.append(f"{curves.truncated_count} truncated")
    return curves_by_fidelity, digest(hashes)


def _describe_curves(curves: Curves, layout: TableLayout) -> str:
    note = f"The table has {len(curves.trainings.keys):,} designs"
    if not layout.step:
        return f"{note}."
    note += f", with curves of up to {curves.trainings.columns[STEP_COUNT].max():,} steps."
    if curves.truncated_count:
        note += (
            f" {curves.truncated_count:,} shorter curves are truncated and give no result. If they "
            "are complete, set problem.min_steps to the steps of the shortest complete curve."
        )
    if layout.cost:
        kind = "running totals" if curves.has_cumulative_cost else "those of single steps"
        note += f" Its costs are read as {kind}."
    return note


def _describe_trainings(
    table: UserTable, keys: Ints, trainings: RecordedTrainings
) -> tuple[str, ...]:
    min_count, max_count = trainings.counts.min(), trainings.counts.max()
    if max_count == 1:
        return (f"The table has {len(keys):,} designs, with one trial each.",)
    count = f"{max_count}" if min_count == max_count else f"{min_count} to {max_count}"
    notes = [f"The table has {len(trainings.keys):,} designs, with {count} trials each."]
    if table.unused.width:
        counts = table.unused.group_by(pl.Series("\0", keys)).agg(pl.all().n_unique()).drop("\0")
        if varying := [column.name for column in counts if (column > 1).any()]:
            notes.append(
                f"These unused columns vary within a design: {', '.join(varying)}. "
                "If one is a setting, add it to problem.genes."
            )
    return tuple(notes)
