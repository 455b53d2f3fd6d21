"""Loads stored jobs and merges them into groups."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evoarch.analysis.labels import labels
from evoarch.errors import UserError
from evoarch.report.merging import GroupKey, JobRuns, partition_jobs
from evoarch.report.sections import Group
from evoarch.storage.layout import SWEEP
from evoarch.storage.reader import StoredJob, TableName, find_jobs, read_sweep
from evoarch.storage.tables import concatenate_frames, with_known


def load_groups(
    directories: Sequence[Path], plugins: Sequence[str] = ()
) -> tuple[list[Group], list[str]]:
    """Return the groups, and a warning for each job that is unfinished, failed or damaged."""
    jobs = {job.path.resolve(): job for directory in directories for job in find_jobs(directory)}
    warnings = _list_sweep_warnings(jobs.values(), directories)
    readable: list[JobRuns] = []
    for job in jobs.values():
        try:
            runs = job.read("runs")
        except UserError as error:
            warnings.append(str(error))
            continue
        if not job.manifest["finished"]:
            ended_count = (runs["stop_reason"] != "").sum() if "stop_reason" in runs else len(runs)
            repeats = job.manifest["settings"]["repeats"]
            warnings.append(
                f"{job.path} is unfinished: {ended_count} of its {repeats} runs have ended."
            )
        if len(runs):
            readable.append(JobRuns(job, runs))
    partitions = sorted(partition_jobs(readable), key=lambda item: _to_sort_key(item[0]))
    group_labels = labels([key for key, _ in partitions])
    groups = [
        _build_group(label, key, members, plugins)
        for label, (key, members) in zip(group_labels, partitions, strict=True)
    ]
    return groups, warnings


def _list_sweep_warnings(jobs: Iterable[StoredJob], directories: Sequence[Path]) -> list[str]:
    """List the failures of the sweeps, except of those that are only partly requested."""
    requested = {directory.resolve() for directory in directories}
    partly_requested = {directory.parent for directory in requested} - requested
    warnings = []
    for directory in dict.fromkeys(job.path.parent for job in jobs):
        if not (directory / SWEEP).exists() or directory.resolve() in partly_requested:
            continue
        state = read_sweep(directory)
        if not state["finished"]:
            warnings.append(f"The sweep in {directory} has not finished.")
            continue
        for label, error in state["failed"].items():
            warnings.append(f"{label} failed: {error.strip().splitlines()[-1]}")
    return warnings


def _to_sort_key(group_key: GroupKey) -> list[tuple[str, float, str]]:
    return [
        (key, value, "") if isinstance(value, int | float) else (key, 0, str(value))
        for key, value in group_key.items()
    ]


def _build_group(
    label: str, group_key: GroupKey, members: list[JobRuns], plugins: Sequence[str]
) -> Group:
    """Renumber the runs, keep each one's `seed`, and count copies of a run once."""
    members.sort(key=lambda x: (x.identity["history"], not x.job.manifest["finished"]))
    seen_runs: dict[int, set[int]] = defaultdict(set)
    run_mappings: list[tuple[StoredJob, pl.DataFrame]] = []
    frames, run_count = [], 0
    for member in members:
        runs, seed = member.runs, member.identity["seed"]
        if seen_runs[seed]:
            runs = runs.filter(~pl.col("run").is_in(list(seen_runs[seed])))
        seen_runs[seed].update(runs["run"].to_list())
        new_runs = pl.int_range(run_count, run_count + len(runs), eager=True)
        run_count += len(runs)
        run_mappings.append((member.job, pl.DataFrame({"run": runs["run"], "new run": new_runs})))
        frames.append(runs.with_columns(run=new_runs, seed=pl.lit(seed, pl.Int64)))
    first_job = members[0].job
    settings = {key: value for key, value in members[0].identity.items() if key != "seed"}
    inputs: dict[str, Any] = {
        key: value
        for key, value in group_key.items()
        if key not in settings and not key.startswith(("source", "method:", "folder"))
    }
    return Group(
        label,
        settings,
        inputs,
        first_job.about,
        first_job.objectives,
        concatenate_frames(frames),
        history=functools.partial(_read_table, run_mappings, "history"),
        curves=functools.partial(_read_table, run_mappings, "curves"),
        times=functools.partial(_read_table, run_mappings, "times"),
        plugins=plugins,
        directories=[member.job.path for member in members],
    )


def _read_table(
    run_mappings: list[tuple[StoredJob, pl.DataFrame]], table: TableName
) -> pl.DataFrame:
    frames = []
    for job, mapping in run_mappings:
        rows = job.read(table)
        if table == "history":
            rows = with_known(rows, job.read("known"))
        if len(run_mappings) > 1 or not mapping["run"].equals(mapping["new run"]):
            rows = rows.join(mapping, "run", maintain_order="left")
            rows = rows.with_columns(run="new run").drop("new run")
        frames.append(rows)
    return concatenate_frames(frames)
