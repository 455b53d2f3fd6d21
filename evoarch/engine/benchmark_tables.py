"""Builds the result tables of a benchmark from a finished batch of runs."""

import math

import numpy as np
import polars as pl

from evoarch.arrays import Columns, Genotypes
from evoarch.config.job import Job
from evoarch.engine.scheduler import Scheduler
from evoarch.engine.search import Search
from evoarch.engine.tracker import INTERNAL_PREFIX, RunBatch, Tracker
from evoarch.executors.simulated import SimulatedExecutor
from evoarch.fitness import INFEASIBLE
from evoarch.problem import Monitor
from evoarch.storage.columns import TRIAL_COLUMNS, get_column_name
from evoarch.storage.tables import HISTORY_SCHEMA, Tables, add_lineage_columns, concatenate_frames

CHUNK_SIZE = 32_768
"""How many rows are described at once, which bounds the space's temporary arrays."""


def build_batch_tables(
    job: Job, batch: RunBatch, search: Search, monitor: Monitor | None
) -> Tables:
    history = _build_history(job, batch, search.tracker)
    if search.lineage:
        rows = [search.lineage.rows[number - 1] for number in history["evaluation"]]
        history = add_lineage_columns(history, rows)
    return Tables(_build_runs(job, batch, search, monitor), history)


def _build_runs(job: Job, batch: RunBatch, search: Search, monitor: Monitor | None) -> pl.DataFrame:
    tracker, run_count = search.tracker, batch.run_count
    lanes = np.flatnonzero(tracker.has_best[:run_count])
    values = {name: column[lanes] for name, column in tracker.best_values.items()}
    best = _describe_genotypes(job, tracker.best_genotypes[lanes], values, "best")
    if len(lanes) < run_count:  # a run without a best gets a row of nulls
        rows = np.full(run_count, np.nan)
        rows[lanes] = np.arange(len(lanes))
        best = best.select(pl.all().gather(pl.Series(rows, nan_to_null=True).cast(pl.Int64)))
    if (leaders := search.algorithm.leaders()) is None:
        leaders = tracker.best_genotypes
    monitored = monitor.columns(tracker.final_generations, leaders) if monitor else {}
    return pl.DataFrame(
        {
            "run": batch.first_run + np.arange(run_count),
            "best": best["best"],
            "objective": best["objective"],
            "evaluations": tracker.evaluations[:run_count],
            "cost": tracker.cost[:run_count],
            "stop_reason": tracker.stop_reasons[:run_count].tolist(),
            **best.drop("best", "objective").to_dict(),
            **{name: column[:run_count] for name, column in monitored.items()},
        },
        nan_to_null=True,
    )


def _build_history(job: Job, batch: RunBatch, tracker: Tracker) -> pl.DataFrame:
    if not (chunks := tracker.history):
        return pl.DataFrame(schema=HISTORY_SCHEMA)
    lanes = np.concatenate([chunk["run"] for chunk in chunks])
    order = np.argsort(lanes, kind="stable")[: np.count_nonzero(lanes < batch.run_count)]
    rows = {name: np.concatenate([chunk[name] for chunk in chunks])[order] for name in chunks[0]}
    values = {name.partition(".")[2]: x for name, x in rows.items() if name.startswith("values.")}
    description = _describe_genotypes(job, rows["genotype"], values, "genotype")
    columns = {
        "run": batch.first_run + rows["run"],
        "evaluation": rows["evaluation"],
        "genotype": description["genotype"],
        "objective": description["objective"],
        "cost": rows["cost"],
        **description.drop("genotype", "objective").to_dict(),
    }
    if job.limits.keys() - job.region.limits.keys():
        fitness = rows["fitness"]
        columns["feasible"] = (fitness if fitness.ndim == 1 else fitness[:, 0]) > INFEASIBLE
    return pl.DataFrame(columns)


def _describe_genotypes(
    job: Job, genotypes: Genotypes, values: Columns, text_column: str
) -> pl.DataFrame:
    """Tabulate genotypes with their measured values, held-out metrics, descriptors and regrets."""
    problem, space, values = job.problem, job.problem.space, dict(values)
    objective = values.pop(problem.objectives[0].name, np.full(len(genotypes), np.nan))

    def describe_rows(rows: slice) -> pl.DataFrame:
        metrics = {name: column[rows] for name, column in values.items()}
        metrics |= problem.held_out_metrics(genotypes[rows]) | space.descriptors(genotypes[rows])
        columns = {
            text_column: pl.Series(space.text(genotypes[rows]), dtype=pl.String),
            "objective": objective[rows].astype(np.float64),
            **{_to_column_name(name): column for name, column in metrics.items()},
            **job.truth.columns(genotypes[rows], final=text_column == "best"),
        }
        return pl.DataFrame(columns, nan_to_null=True)

    starts = range(0, len(genotypes) or 1, CHUNK_SIZE)
    return concatenate_frames(describe_rows(slice(start, start + CHUNK_SIZE)) for start in starts)


def _to_column_name(name: str) -> str:
    is_internal = name.startswith(INTERNAL_PREFIX)
    return name.removeprefix(INTERNAL_PREFIX) if is_internal else get_column_name(name)


def get_trial_columns(job: Job) -> list[str]:
    """Return the history columns for the curves, fidelities and simulated time that `job` has."""
    has_curves, has_fidelities = job.problem.has_curves, job.fidelities != [None]
    is_used = {
        **dict.fromkeys(("trial_id", "trial_state", "trial_steps", "total_steps"), has_curves),
        "trial_fidelity": has_fidelities,
        "partial_objective": has_curves or has_fidelities,
        "simulated_seconds": job.general.simulated_workers is not None,
    }
    return [name for name in is_used if is_used[name]]


def add_trial_data(
    tables: Tables, job: Job, scheduler: Scheduler, executor: SimulatedExecutor
) -> Tables:
    """Add the learning curves, and replace the best trial's totals by those of the run."""
    runs, history = (table.rename({"trial_id": "id"}, strict=False) for table in tables[:2])
    seconds = min(scheduler.tracker.clock.seconds, job.budget.seconds or math.inf)
    totals = {"total_steps": scheduler.finished_steps, "simulated_seconds": seconds}
    runs = runs.drop(TRIAL_COLUMNS, strict=False).with_columns(
        pl.Series(name, [total]) for name, total in totals.items() if name in scheduler.columns
    )
    if not job.problem.has_curves or job.general.history != "all" or history.is_empty():
        return Tables(runs, history)
    curves = [executor.trainings[trial_id].curve for trial_id in history["id"]]
    step_counts = history["trial_steps"].to_list()
    columns = {
        "run": np.full(sum(step_counts), runs["run"][0]),
        "id": np.repeat(history["id"], step_counts),
        "step": np.concatenate([np.arange(1, count + 1) for count in step_counts]),
    }
    for name in curves[0].values:
        column = "objective" if name == job.problem.objectives[0].name else get_column_name(name)
        values = [c.values[name][:count] for c, count in zip(curves, step_counts, strict=True)]
        columns[column] = np.concatenate(values, dtype=float)
    return Tables(runs, history, curves=pl.DataFrame(columns, nan_to_null=True))
