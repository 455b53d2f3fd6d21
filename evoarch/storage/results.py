"""Stored results, for a plugin that starts a search from them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from evoarch.problem import Objective
from evoarch.storage.columns import TRIAL_COLUMNS, metric_in
from evoarch.storage.reader import find_jobs

__all__ = ["metric_in", "stored_results", "successful"]


def stored_results(folder: Path, known: bool) -> Iterator[tuple[Path, Objective, pl.DataFrame]]:
    """Yield the path, the first objective and the successful rows of each stored job.

    Args:
        folder: A job's output directory, or a directory above several.
        known: Whether to take the results that a job started from, rather than its own.

    Raises:
        UserError: If the directory holds no results.
    """
    for job in find_jobs(folder):
        rows = job.read("known") if known else job.read_full_history()
        if "objective" in rows.columns:
            yield (
                job.path,
                job.objectives[0],
                successful(rows, job.manifest["identity"]),
            )


def successful(history: pl.DataFrame, settings: Mapping[str, Any]) -> pl.DataFrame:
    """Return the rows of complete trainings, with their `trial_fidelity` as JSON.

    Args:
        history: A job's history.
        settings: Its settings, by dotted key.
    """
    fidelity = json.dumps(settings.get("problem.fidelities", [None])[-1])
    rows = history.drop_nulls("objective").drop(TRIAL_COLUMNS, strict=False)
    return rows.with_columns(trial_fidelity=pl.lit(fidelity))
