"""The separate 12-epoch trainings, and the learning curves of the 200-epoch ones.

Each has its own file in the data store, which is opened only by a job that uses it.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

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
from evoarch_nasbench201.cells import CELL_COUNT, get_cell_indices, get_cells

SHORT_EPOCHS, FULL_EPOCHS = 12, 200
CURVES_DATASET = "cifar10-valid"
"""On the other data sets, only the test accuracy was recorded after each epoch."""


SHORT_SCHEMA = {
    "arch": pl.String,
    "dataset": pl.String,
    "trial": pl.Int64,
    "valid_acc": pl.Float64,
    "train_time": pl.Float64,
}
CURVES_SCHEMA: dict[str, Any] = {
    "arch": pl.String,
    "curve": pl.Array(pl.Float32, FULL_EPOCHS),
    "train_time": pl.Float64,
}
IMPORT_ADVICE = "`evoarch data import nasbench201 PATH` adds them from the official archive."


class LowFidelityTable(NamedTuple):
    trainings: RecordedTrainings
    source: str
    fingerprint: str


def get_short_trainings_path() -> Path:
    return data_dir() / "nasbench201_12_epochs.parquet"


def get_curves_path() -> Path:
    return data_dir() / "nasbench201_curves.parquet"


def load_short_trainings(dataset: str) -> LowFidelityTable:
    if (file := file_version(get_short_trainings_path())) and (table := _load_table(file, dataset)):
        return table
    remedy = (
        "`evoarch data fetch nasbench201` adds them."
        if dataset == CURVES_DATASET
        else IMPORT_ADVICE
    )
    raise UserError(f"The data store has no 12-epoch results for {dataset}. {remedy}")


def load_learning_curves(dataset: str) -> LowFidelityTable:
    if dataset != CURVES_DATASET:
        raise UserError("NAS-Bench-201 has curves of the validation accuracy only for cifar10.")
    if (file := file_version(get_curves_path())) and (table := _load_table(file, None)):
        return table
    raise UserError(f"The data store has no learning curves. {IMPORT_ADVICE}")


@functools.lru_cache(maxsize=4)
def _load_table(file: FileVersion, dataset: str | None) -> LowFidelityTable | None:
    if dataset:
        frame, source = read_table(
            file.path, SHORT_SCHEMA, IMPORT_ADVICE, pl.col("dataset") == dataset
        )
    else:
        frame, source = read_table(file.path, CURVES_SCHEMA, IMPORT_ADVICE)
    if frame.is_empty():
        return None
    keys = get_cells().keys[frame["arch"].replace_strict(get_cell_indices()).to_numpy()]
    names = ("valid_acc" if dataset else "curve", "train_time")
    trainings = RecordedTrainings(keys, {name: frame[name].to_numpy() for name in names})
    return LowFidelityTable(trainings, source, trainings.fingerprint(*names))


def save_short_trainings(frame: pl.DataFrame, name: str, source: str) -> None:
    """Store the 12-epoch results of those data sets that have one for every cell."""
    if len(frame := frame.filter(pl.col("arch").n_unique().over("dataset") == CELL_COUNT)):
        check_trainings(frame, name, ("dataset", "arch", "trial"), ("valid_acc",))
        write_parquet(frame.select(*SHORT_SCHEMA), get_short_trainings_path(), {"source": source})


def save_curves(frame: pl.DataFrame, source: str) -> None:
    """Store the learning curves, if every cell has one."""
    if frame["arch"].n_unique() == CELL_COUNT:
        write_parquet(frame, get_curves_path(), {"source": source})
