"""Runs of each method on each task, kept under `outputs/` so that a measurement continues."""

import functools
import json
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks.suite import classical, networks, recorded
from benchmarks.suite.task import Task

OUTPUT_DIRECTORY = Path("outputs/benchmarks/suite")
TUNING = ("TaskSet", "HPOBench", "perceptrons", "model selection", "NAS-Bench-201", "NAS-Bench-101")
"""The families that the defaults were tuned on."""


@functools.cache
def get_tasks() -> list[Task]:
    return [*recorded.iterate_tasks(), *networks.iterate_tasks(), *classical.iterate_tasks()]


def load_runs(method: str) -> dict[tuple[str, str, int], list]:
    file = OUTPUT_DIRECTORY / f"{method}.jsonl"
    rows = map(json.loads, file.read_text().splitlines() if file.exists() else ())
    return {(family, name, seed): run for family, name, seed, run in rows}


def run_missing(
    method: str, run: Callable[[Task, int], list], chosen: Iterable[Task], seeds: Iterable[int]
) -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    done, chosen = load_runs(method), list(chosen)
    with (
        (OUTPUT_DIRECTORY / f"{method}.jsonl").open("a") as file,
        warnings.catch_warnings(action="ignore"),
    ):
        for seed in seeds:
            for task in chosen:
                if (key := (task.family, task.name, seed)) not in done:
                    with np.errstate(all="ignore"):
                        print(json.dumps([*key, run(task, seed)]), file=file, flush=True)
