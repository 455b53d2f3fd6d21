"""The converted table in the data store: a row per training, sorted by architecture key."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from evoarch import UserError
from evoarch.data import (
    FileVersion,
    RecordedTrainings,
    data_dir,
    file_version,
    read_table,
    write_parquet,
)
from evoarch_benchmarks.common.checks import check_trainings
from evoarch_nasbench101.graphs import ARCHITECTURE_COUNT, from_keys
from evoarch_nasbench101.official_form import from_cells
from evoarch_nasbench101.space import CellSpace

EPOCHS = 108
VALUES = {
    **dict.fromkeys(("valid_acc", "test_acc", "train_time"), pl.Float64),
    "measured": pl.Boolean,
}
OFFICIAL = {"hash": pl.String, "params": pl.Int64}
"""Optional columns that depend on the authors' numbering of a cell, or are slow to compute."""

IMPORTED = {
    "adjacency": pl.String,
    "ops": pl.String,
    "trial": pl.Int64,
    "epochs": pl.Int64,
    **VALUES,
    **OFFICIAL,
}
FETCH_ADVICE = (
    "Run `evoarch data fetch nasbench101` (499 MB), or, if you have the file, "
    "`evoarch data import nasbench101 PATH`."
)


class Table(NamedTuple):
    trainings: RecordedTrainings
    source: str
    measured: bool
    fingerprint: str


def get_table_path() -> Path:
    return data_dir() / "nasbench101.parquet"


def open_table(epochs: int = EPOCHS) -> Table:
    """Return the trainings of `epochs` epochs, or raise a UserError that says how to get them."""
    if epochs != EPOCHS:
        if not (short := file_version(get_low_fidelity_path(epochs))):
            raise UserError(
                f"The data store has no {epochs}-epoch results. They are in the official "
                "nasbench_full.tfrecord: `evoarch data import nasbench101 PATH`."
            )
        return _load_table(short)
    if not (stored := file_version(get_table_path())):
        raise UserError(f"NAS-Bench-101 is not in the data store. {FETCH_ADVICE}")
    return _load_table(stored)


@functools.lru_cache(maxsize=4)
def _load_table(stored: FileVersion) -> Table:
    frame, source = read_table(stored.path, {"key": pl.Int64, **VALUES}, FETCH_ADVICE)
    trainings = RecordedTrainings(
        frame["key"].to_numpy(), {name: frame[name].to_numpy() for name in VALUES}
    )
    with stored.path.open("rb") as file:
        fingerprint = pl.read_parquet_metadata(file)["fingerprint"]
    return Table(trainings, source, frame["measured"].all(), fingerprint)


def load_records() -> pl.DataFrame:
    """Return one row per training, with the `OFFICIAL` columns if the imported file had them."""
    trainings = open_table().trainings
    texts = pl.Series("cell", CellSpace().text(from_keys(trainings.keys)))
    cells = pl.DataFrame([texts, pl.Series("key", trainings.keys)])
    if get_cells_path().exists():
        official, _ = read_table(
            get_cells_path(), {"key": pl.Int64, **OFFICIAL}, FETCH_ADVICE, optional=[*OFFICIAL]
        )
        cells = cells.join(official, "key", maintain_order="left")
    cell_rows = np.arange(len(cells)).repeat(trainings.counts)
    return cells.drop("key")[cell_rows].with_columns(**trainings.columns)


def get_cells_path() -> Path:
    return data_dir() / "nasbench101_cells.parquet"


def get_low_fidelity_path(epochs: int) -> Path:
    return data_dir() / f"nasbench101_{epochs}_epochs.parquet"


def save_table(frame: pl.DataFrame, name: str, source: str) -> None:
    """Validate a table of the `IMPORTED` columns, and write it to the data store.

    With a column `epochs`, each shorter schedule that covers all cells gets a separate file.
    """
    schedules = {EPOCHS: frame}
    if "epochs" in frame.columns:
        schedules = {
            int(key[0]): rows for key, rows in frame.partition_by("epochs", as_dict=True).items()
        }
    if EPOCHS not in schedules:
        others = ", ".join(map(str, sorted(schedules)))
        raise UserError(f"{name} has no {EPOCHS}-epoch records: only ones of {others}.")
    _save_schedule(schedules.pop(EPOCHS), name, source, get_table_path())
    for epochs, rows in schedules.items():
        with suppress(IncompleteTableError):
            _save_schedule(rows, name, source, get_low_fidelity_path(epochs))


class IncompleteTableError(UserError):
    pass


def _save_schedule(frame: pl.DataFrame, name: str, source: str, file: Path) -> None:
    if "measured" not in frame.columns:
        frame = frame.with_columns(measured=True)
    key_columns = ("adjacency", "ops", "trial")
    check_trainings(frame, name, key_columns, ("valid_acc", "test_acc"))
    cells = frame.select("adjacency", "ops").unique()
    try:
        genotypes = from_cells(cells["adjacency"].to_list(), cells["ops"].to_list())
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    space = CellSpace()
    if len(invalid := cells.filter(~space.valid(genotypes))):
        raise UserError(f"{name}: {invalid.row(0)} is disconnected, or has more than 9 edges.")
    keys = space.keys(genotypes)
    if (class_count := len(np.unique(keys))) < ARCHITECTURE_COUNT:
        raise IncompleteTableError(
            f"{name} is incomplete: it has {class_count:,} of the {ARCHITECTURE_COUNT:,} cells."
        )
    frame = frame.join(cells.with_columns(key=keys), ["adjacency", "ops"], maintain_order="left")
    if file == get_table_path() and (
        official := [name for name in OFFICIAL if name in frame.columns]
    ):
        write_parquet(frame.select("key", *official).unique("key"), get_cells_path())
    frame = frame.select("key", "trial", *VALUES).sort("key", "trial", maintain_order=True)
    visible_columns = {column: frame[column].to_numpy() for column in ("valid_acc", "train_time")}
    fingerprint = RecordedTrainings(frame["key"].to_numpy(), visible_columns).fingerprint(
        *visible_columns
    )
    write_parquet(frame, file, {"source": source, "fingerprint": fingerprint})
