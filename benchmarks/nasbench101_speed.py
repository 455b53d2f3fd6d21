"""Importing, opening, keying and searching NAS-Bench-101, on a full-size TFRecord.

The file is written from the Parquet table in `EVOARCH_REFERENCE_DATA`, in a store of its own.
"""

import base64
import json
import os
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

import evoarch
from benchmarks.harness import Measured, measure_cpu_seconds, run_evoarch_command
from benchmarks.published_speed import measure_xgboost_time
from evoarch_nasbench101 import CellSpace, graphs, table, tfrecord
from evoarch_nasbench101.official_form import from_cells, official_hashes

REFERENCE = Path(
    os.environ.get("EVOARCH_REFERENCE_DATA", Path(__file__).parents[2] / "shared/data")
)
POINT = struct.Struct("<BB" + "Bd" * 5)


def write_tfrecord(rows: pl.DataFrame, path: Path) -> None:
    """With three evaluation points in each training, as in the real sample."""
    with path.open("wb") as file:
        for row in rows.iter_rows(named=True):
            values = (108, row["train_time"], 1, row["valid_acc"] / 100, row["test_acc"] / 100)
            fields = [
                part for number, value in enumerate(values, 1) for part in (number << 3 | 1, value)
            ]
            message = POINT.pack(10, 45, *fields) * 3 + b"\x10\x01\x19" + struct.pack("<d", 1)
            names = ",".join(
                ["input", *(graphs.OPERATIONS[int(op)] for op in row["ops"]), "output"]
            )
            record = [
                row["hash"],
                108,
                row["adjacency"],
                names,
                base64.encodebytes(message).decode(),
            ]
            length = struct.pack("<Q", len(payload := json.dumps(record).encode()))
            file.write(
                length
                + tfrecord.compute_checksum(length)
                + payload
                + tfrecord.compute_checksum(payload)
            )


def decode_records(path: Path) -> None:
    with path.open("rb") as file:
        while header := file.read(12):
            base64.b64decode(json.loads(file.read(struct.unpack_from("<Q", header)[0]))[4])
            file.read(4)


def measure_import(rows: pl.DataFrame, path: Path) -> Iterator[Measured]:
    write_tfrecord(rows, path)
    bare = measure_cpu_seconds(lambda: decode_records(path), 2)
    usage = run_evoarch_command("data", "import", "nasbench101", path)
    detail = f"{usage.seconds:.1f} s for {path.stat().st_size / 1e6:.0f} MB"
    yield Measured(
        "import ÷ a bare JSON and base64 loop", usage.seconds / bare, at_most=3, detail=detail
    )
    yield Measured("import: peak memory (MB)", usage.megabytes, at_most=2000)
    start = time.perf_counter()
    trials = table.open_table().trainings
    yield Measured(
        "opening the table ÷ the import",
        (time.perf_counter() - start) / usage.seconds,
        at_most=0.02,
    )
    gap = np.abs(np.sort(trials.columns["valid_acc"]) - rows["valid_acc"].sort().to_numpy()).max()
    yield Measured("largest change of an accuracy on the way", gap, at_most=1e-9)


def measure_keys(rows: pl.DataFrame) -> Iterator[Measured]:
    space, cells = CellSpace(), rows.filter(trial=0)
    keys = space.keys(from_cells(cells["adjacency"].to_list(), cells["ops"].to_list()))
    start = time.process_time()
    hashes = official_hashes(graphs.from_keys(keys))
    hash_seconds = (time.process_time() - start) / len(keys)
    matching_count = len(set(keys[np.equal(hashes, cells["hash"].to_list())]))
    yield Measured(
        "classes on which the key and the official hash agree",
        matching_count,
        graphs.ARCHITECTURE_COUNT,
    )
    million = space.sample(1_000_000, np.random.default_rng(0))
    key_seconds = measure_cpu_seconds(
        lambda: graphs.get_graph_tables.cache_clear() or space.keys(million)
    )
    yield Measured(
        "pruning and keying a million, tables included: speed-up",
        hash_seconds * 1e6 / key_seconds,
        100,
    )


def measure_searches() -> Iterator[Measured]:
    def time_search(algorithm: str, repeats: int) -> float:
        settings = {"algorithm": algorithm, "repeats": repeats, "output": False, "quiet": True}
        return measure_cpu_seconds(lambda: evoarch.search(problem="nasbench101", **settings), 1)

    time_search("nas_ea_fa_v2", 1)
    with measure_xgboost_time() as inside:
        v2 = time_search("nas_ea_fa_v2", 10)
    yield Measured(
        "nas_ea_fa_v2: share of time in XGBoost",
        inside[0] / v2,
        0.7,
        detail=f"{v2 / 10:.1f} s a run",
    )
    ratio = time_search("regularized_evolution", 300) / (30 * v2)
    yield Measured("regularized evolution's 300 repeats ÷ V2's (from 10)", ratio, at_most=1)
    for arguments in (
        "algorithm=nas_ea_fa_v2",
        "algorithm=bayesian_evolution",
        "algorithm=random_search repeats=300",
    ):
        usage = run_evoarch_command("problem=nasbench101", *arguments.split())
        yield Measured(
            f"{arguments}: peak memory (MB)",
            usage.megabytes,
            at_most=600,
            detail=f"{usage.seconds:.1f} s",
        )


def measure() -> Iterator[Measured]:
    rows = pl.read_parquet(REFERENCE / "nasbench101_standin.parquet")
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, EVOARCH_DATA_DIR=directory),
    ):
        yield from measure_import(rows, Path(directory, "standin.tfrecord"))
        yield from measure_keys(rows)
        yield from measure_searches()
