"""Runs a job to its end, resuming it if its output directory holds results."""

import logging
from contextlib import closing, nullcontext
from pathlib import Path

from evoarch.config.job import Job
from evoarch.engine.benchmark_runs import run_batches, split_runs
from evoarch.engine.progress import ProgressView
from evoarch.engine.training_runs import run_trainings
from evoarch.storage.directory import OutputDirectory
from evoarch.storage.lock import lock_output_directory
from evoarch.storage.tables import Tables, concatenate_tables
from evoarch.support import signals
from evoarch.support.files import format_path
from evoarch.support.progress import Progress

logger = logging.getLogger(__name__)


def run_to_end(job: Job, path: Path | None, quiet: bool) -> Tables:
    """Run `job`, and return the tables of its repeats. Without a `path`, nothing is stored."""
    reopen = job.problem.requires_training and job.training_problem.retry_failed
    lock = lock_output_directory(path, job, reopen=reopen) if path else nullcontext()
    with lock as directory, signals.watching():
        job.registry.hook.evoarch_job_started(job=job)
        tables = _run_missing_repeats(job, directory, quiet)
    return Tables(
        *(table.head(table["run"].search_sorted(job.general.repeats)) for table in tables)
    )


def _run_missing_repeats(job: Job, directory: OutputDirectory | None, quiet: bool) -> Tables:
    path = directory.path if directory else None
    repeats = directory.required_run_count if directory else job.general.repeats
    stored_runs = directory.stored_runs if directory else set()
    batches = [
        batch._replace(stored_count=len(stored_runs.intersection(batch.runs)))
        for batch in split_runs(job, repeats)
        if not stored_runs.issuperset(batch.runs)
    ]
    if not batches and (job.problem.requires_training or not quiet):
        message = "%s holds this search, finished: nothing was trained or evaluated."
        logger.info(message, format_path(path))
    collected: list[Tables] = []
    with Progress(job.title, quiet=quiet) as bar:
        view = ProgressView(job, bar, repeats, repeats - sum(batch.run_count for batch in batches))
        if job.problem.requires_training:
            problem = job.training_problem
            if batches and problem.known_note and (problem.hints() or not quiet):
                logger.info(problem.known_note)
            runs = [batch.first_run for batch in batches]
            results = run_trainings(job, runs, directory, view.show_trials)
        else:
            results = run_batches(job, batches, view.show_tracker)
        with closing(results):
            for tables in results:
                signals.check()
                (directory.add_tables if directory else collected.append)(tables)
                view.add_finished_runs(len(tables.runs))
    return directory.write_results() if directory else concatenate_tables(collected)
