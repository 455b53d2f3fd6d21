"""A reader for `NATS-tss-v1_0-3ffb9-simple`: a directory or tar with a file per architecture."""

import bz2
import functools
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import joblib
import numpy as np
import polars as pl

from evoarch import UserError
from evoarch.data import Progress
from evoarch_nasbench201.cells import CELL_COUNT
from evoarch_nasbench201.low_fidelity import (
    CURVES_DATASET,
    CURVES_SCHEMA,
    FULL_EPOCHS,
    SHORT_EPOCHS,
    SHORT_SCHEMA,
)
from evoarch_nasbench201.pickles import load_restricted_pickle
from evoarch_nasbench201.table import SCHEMA, SHORT_NAMES

NAME = "NATS-tss-v1_0-3ffb9-simple"
FILE_NAME = re.compile(r"\d{6}\.pickle\.pbz2")
MAX_FILE_SIZE = 64_000_000


class Archive(NamedTuple):
    full: pl.DataFrame
    short: pl.DataFrame
    curves: pl.DataFrame


def read_archive(path: Path) -> Archive:
    """Read the 200-epoch results, the 12-epoch results and the learning curves."""
    rows, short, curves = [], [], []
    # bzip2 takes most of the time, and lets other threads run.
    pool = joblib.Parallel(-1, backend="threading", return_as="generator")
    with Progress(f"Reading {path.name}") as progress:
        files = pool(joblib.delayed(_parse_file)(*file) for file in _iterate_files(path))
        for file_count, (file_rows, file_short, file_curves) in enumerate(files, 1):
            rows += file_rows
            short += file_short
            curves += file_curves
            progress.update(file_count / CELL_COUNT)
    if not rows:
        raise UserError(f"{path} holds no files like 000000.pickle.pbz2, so it is not {NAME}.")
    names, values, times = zip(*curves, strict=True) if curves else ((), (), ())
    columns = (list(names), np.array(values, np.float32).reshape(-1, FULL_EPOCHS), list(times))
    return Archive(
        pl.DataFrame(rows, SCHEMA, orient="row"),
        pl.DataFrame(short, SHORT_SCHEMA, orient="row"),
        pl.DataFrame(dict(zip(CURVES_SCHEMA, columns, strict=True)), CURVES_SCHEMA),
    )


def _iterate_files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for file in sorted(path.rglob("*.pbz2")):
            if FILE_NAME.fullmatch(file.name):
                yield str(file), file.read_bytes()
        return
    if path.suffix.lower() in (".pth", ".pbz2"):
        raise UserError(
            f"{path.name} is not read: the official single files are pickles that must be "
            f"loaded whole. Import {NAME}.tar instead: it has the same results, and is "
            "linked from github.com/D-X-Y/NATS-Bench. Or use `evoarch data fetch nasbench201`."
        )
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if FILE_NAME.fullmatch(Path(member.name).name) and member.isfile():
                    content = archive.extractfile(member)
                    assert content
                    yield f"{member.name} in {path}", content.read(MAX_FILE_SIZE)
    except (tarfile.TarError, EOFError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UserError(
            f"{path} is neither a whole tar archive nor a Parquet table: {cause}."
        ) from None


def _parse_file(name: str, compressed: bytes) -> tuple[list[tuple[Any, ...]], ...]:
    try:
        data = bz2.BZ2Decompressor().decompress(compressed, MAX_FILE_SIZE)
        records = load_restricted_pickle(data, name)
        full, short = records["200"], records.get("12")
        return (
            list(_extract_full_rows(full)),
            list(_extract_short_rows(short) if short else ()),
            list(_extract_curves(full)),
        )
    except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{name} is damaged: {error!r}.") from None


def _extract_full_rows(record: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    get_runs = functools.partial(_get_runs, record)

    def compute_mean_accuracy(dataset: str, split: str) -> float:
        return fmean(run["eval_acc1es"][f"{split}@199"] for run in get_runs(dataset))

    for dataset in SHORT_NAMES:
        original_test = compute_mean_accuracy(dataset, "ori-test")
        test = (
            compute_mean_accuracy("cifar10", "ori-test")
            if dataset == "cifar10-valid"
            else compute_mean_accuracy(dataset, "x-test")
        )
        for trial, run in enumerate(get_runs(dataset)):
            yield (
                *(int(record["arch_index"]), record["arch_str"], dataset, trial),
                float(run["eval_acc1es"]["x-valid@199"]),
                float(sum(run["train_times"].values())),
                *(fmean(run["latency"]), original_test, test),
            )


def _get_runs(record: dict[str, Any], dataset: str) -> list[dict[str, Any]]:
    return [run for (name, _), run in sorted(record["all_results"].items()) if name == dataset]


def _extract_short_rows(record: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    for dataset in SHORT_NAMES:
        for trial, run in enumerate(_get_runs(record, dataset)):
            accuracy = run["eval_acc1es"][f"x-valid@{SHORT_EPOCHS - 1}"]
            seconds = run["train_times"]
            yield record["arch_str"], dataset, trial, float(accuracy), float(sum(seconds.values()))


def _extract_curves(record: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    for run in _get_runs(record, CURVES_DATASET):
        curve = [run["eval_acc1es"].get(f"x-valid@{epoch}") for epoch in range(FULL_EPOCHS)]
        if None not in curve:
            yield (
                record["arch_str"],
                np.array(curve, np.float32),
                float(sum(run["train_times"].values())),
            )
