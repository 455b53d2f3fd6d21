"""Runs a benchmark's repeats in batches: the unit of seeding, parallel work and resuming."""

import functools
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import TypeAlias

import polars as pl

from evoarch.algorithm import Algorithm, Study
from evoarch.config.job import NOISE_STREAM, Job
from evoarch.config.registry import get_registry
from evoarch.engine.batch_loop import run_batch_loop
from evoarch.engine.benchmark_tables import add_trial_data, build_batch_tables, get_trial_columns
from evoarch.engine.scheduler import Scheduler
from evoarch.engine.search import Search
from evoarch.engine.tracker import RunBatch, Tracker
from evoarch.engine.trial_loop import TrialLoop
from evoarch.errors import UserError
from evoarch.executors.simulated import SimulatedExecutor
from evoarch.storage.journal import MemoryStorage
from evoarch.storage.tables import Tables
from evoarch.storage.trials import RunRecord
from evoarch.support.processes import exit_with_parent, ignore_sigint_in_children
from evoarch.support.serialization import deserialize_object, serialize_object

LANE_COUNTS = (1, 299, 700, 9000)
"""The sizes of a job's lockstep batches; the last one repeats. They never depend on the settings,
so that more repeats keep the earlier rows. A step costs much the same for 1 lane as for 300, so
the sizes grow steeply, and batches end at the usual repeat counts: 1, 300, 1,000 and 10,000."""

ProgressCallback: TypeAlias = Callable[[Tracker, int], None]
"""Takes the tracker of the current batch, and the steps that its finished trials have trained."""


def split_runs(job: Job, repeats: int) -> Iterator[RunBatch]:
    max_lanes, first_run = 1, 0
    if isinstance(job.method, Algorithm) and job.supports_lockstep:
        max_lanes = min(job.problem.lanes, job.method.lanes)
    lane_counts = itertools.chain(LANE_COUNTS, itertools.repeat(LANE_COUNTS[-1]))
    while first_run < repeats:
        lane_count = min(next(lane_counts), max_lanes)
        yield RunBatch(first_run, lane_count, min(lane_count, repeats - first_run))
        first_run += lane_count


def run_batches(
    job: Job, batches: Sequence[RunBatch], on_update: ProgressCallback
) -> Generator[Tables, None, None]:
    """Yield the tables of each batch, in the order in which the batches finish."""
    worker_count = min(job.general.workers, len(batches))
    if worker_count <= 1:
        yield from (execute_batch(job, batch, on_update) for batch in batches)
        return
    import joblib

    arguments = (sys.path, job.general.plugins, serialize_object(job))
    with (
        joblib.parallel_config(
            "loky", inner_max_num_threads=1, initializer=exit_with_parent, initargs=(os.getpid(),)
        ),
        ignore_sigint_in_children(),
    ):
        pool = joblib.Parallel(worker_count, return_as="generator_unordered")
        results = pool(joblib.delayed(_execute_in_worker)(*arguments, batch) for batch in batches)
    try:
        yield from itertools.chain(results)  # chained, so that it is closed only below
    finally:
        with warnings.catch_warnings(action="ignore"):  # about the cancelled batches
            results.close()


def execute_batch(
    job: Job, batch: RunBatch, on_update: ProgressCallback = lambda *_: None
) -> Tables:
    """Run one batch to its end, on the batch loop or, with simulated trials, on the trial loop."""
    if isinstance(job.method, Study):
        return _run_study(job, batch.first_run)
    noise, columns = job.create_rng(NOISE_STREAM, batch.first_run), get_trial_columns(job)
    scheduler = Scheduler(job, batch.first_run, columns=columns) if job.uses_trial_loop else None
    search = scheduler.search if scheduler else Search(job, batch)
    tracker, monitor = search.tracker, job.problem.monitor(batch.lane_count)
    if monitor:
        search.observers.append(
            lambda b: monitor.observe(b.lanes, b.genotypes, b.evaluation, tracker.generation)
        )
    search.add_plugin_observers()
    if not job.general.simulated_workers:
        tracker.clock.start()
    with closing(search.component):
        if scheduler:
            executor = SimulatedExecutor(job, noise, tracker.clock)
            loop = TrialLoop(job, batch.first_run, scheduler, MemoryStorage(), RunRecord())
            loop.run_trials(executor, lambda: on_update(tracker, scheduler.finished_steps))
        else:
            evaluate = job.problem.evaluate
            run_batch_loop(
                search, lambda rows: evaluate(rows, noise), lambda: on_update(tracker, 0)
            )
    search.cache = None  # in a wide batch it is as large as the history
    if ((tracker.evaluations == 0) & (tracker.stop_reasons == "cost"))[: batch.run_count].any():
        raise UserError(
            f"budget.cost={job.budget.cost:g} is too small: a run could not pay for its first "
            "evaluation. The cost is in training seconds; to count instead, use budget.evaluations."
        )
    tables = build_batch_tables(job, batch, search, monitor)
    if not scheduler:
        return tables
    if not scheduler.full_trial_count and tracker.stop_reasons[0] in ("cost", "steps", "seconds"):
        raise UserError(
            f"budget.{tracker.stop_reasons[0]} is too small: a run could not pay for one whole "
            "training. Raise it."
        )
    return add_trial_data(tables, job, scheduler, executor)


def _run_study(job: Job, run_index: int) -> Tables:
    rows = pl.DataFrame(
        job.copy_component("study").measure(job.problem, job.create_toolbox(run_index))
    )
    rows = rows.select(pl.lit(run_index, pl.Int64).alias("run"), pl.all())
    return Tables(rows.tail(1), rows)


def _execute_in_worker(
    import_path: list[str], plugins: list[str], serialized_job: bytes, batch: RunBatch
) -> Tables:
    sys.path[:] = import_path  # joblib reuses the workers of earlier searches
    get_registry(plugins)  # imports the local plugins, whose classes the job may refer to
    return execute_batch(_load_job(serialized_job), batch)


_load_job = functools.lru_cache(maxsize=1)(deserialize_object)
