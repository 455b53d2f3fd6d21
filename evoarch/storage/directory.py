"""A job's output directory while the job runs. Only the holder of its lock writes to it."""

import itertools
import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

import polars as pl

from evoarch.config.job import Job
from evoarch.errors import UserError
from evoarch.identity.dependencies import DEPENDENCIES_FILE, RECORDS_DIRECTORY
from evoarch.identity.hashing import digest
from evoarch.storage.input_tracker import InputTracker
from evoarch.storage.layout import (
    CHECKPOINTS,
    EVALUATIONS,
    JOURNALS,
    LARGER_BUDGET,
    MANIFEST,
    REPLACEMENT,
    RESERVE,
    SLURM,
    get_journal_path,
    has_results,
)
from evoarch.storage.manifest import build_manifest, write_manifest
from evoarch.storage.reader import OPTIONAL_TABLES, StoredJob, add_held_out_metrics
from evoarch.storage.resume_check import get_budget_change
from evoarch.storage.tables import Tables, concatenate_tables
from evoarch.storage.trials import TrialRecord
from evoarch.support.files import format_path, sync_directory, write_parquet

logger = logging.getLogger(__name__)

TABLE_FILES = tuple(f"{name}.parquet" for name in Tables._fields)
CHECKPOINT_SECONDS = 1.0


class OutputDirectory:
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._job, self._tracker = path, job, InputTracker(path, job)
        self.required_run_count = job.general.repeats
        """How many runs this job must complete, the stored ones included."""

        self.stored_runs: set[int] = set()
        self._total_run_count = job.general.repeats
        """The largest `repeats` with which the directory was ever used."""

        self._tables: list[Tables] = []
        self._is_finished = self._lacks_held_out = self._needs_held_out = False
        self._has_observed_trial = False

    def add_tables(self, tables: Tables) -> None:
        """Add the tables of finished runs."""
        self._tables.append(tables)

    def write_checkpoint(self) -> None:
        """Store the finished runs that no journal holds."""

    def observe_trial(self, trial: TrialRecord) -> None:
        """Record side effects after the first successful trial: a kill leaves no time for it."""
        if not trial.error and not self._has_observed_trial:
            self._has_observed_trial = True
            self.record_side_effects()

    def record_side_effects(self) -> None:
        """Store what trials change themselves, such as a log, so that it is no edit next time."""
        if not self._is_finished and self._tracker.record_side_effects():
            self._write_manifest(is_finished=False)

    def write_results(self) -> Tables:
        """Merge all runs into the final tables, and return those."""
        tables, job = concatenate_tables(self._tables), self._job
        if self._lacks_held_out and not job.problem.about.incomplete:
            self._is_finished = self._lacks_held_out = False
            self._needs_held_out = True
        if self._needs_held_out:
            tables = Tables(*(add_held_out_metrics(t, job.problem, job.truth) for t in tables))
        if not self._is_finished:
            self._tracker.record_side_effects()
            self._write_tables("", tables)
            temporary_names = (path.name for path in self.path.glob(".*.draft"))
            self._remove_entries(CHECKPOINTS, f"{JOURNALS}/{RESERVE}", *temporary_names)
            self._write_manifest(is_finished=len(tables.runs) >= self._total_run_count)
            self._is_finished = True
        return tables

    def _start_search(self) -> None:
        if not self._is_finished:
            self._write_manifest(is_finished=False)
            self._tracker.start_search()

    def _resume_from(self, stored: StoredJob) -> None:
        self._tracker.resume_from(stored)
        self._total_run_count = max(self._total_run_count, stored.manifest["settings"]["repeats"])

    def _load_stored_runs(self, stored: StoredJob) -> None:
        """Damaged tables are left out: their rows follow from the seed or the journal."""
        with suppress(UserError):
            if len((tables := stored.read_saved_tables()).runs):
                self._tables, self.stored_runs = [tables], set(tables.runs["run"])
                self._lacks_held_out = stored.manifest["about"]["incomplete"]
                self._needs_held_out = stored.manifest["format"] == 1 and not stored.journals
                has_all_runs = len(self.stored_runs) >= self._total_run_count
                self._is_finished = stored.manifest["finished"] and has_all_runs
                return
        self.required_run_count = self._total_run_count

    def _write_tables(self, prefix: str, tables: Tables) -> None:
        for name, table in reversed(tables._asdict().items()):  # a run counts once it is in `runs`
            if len(table) or name not in OPTIONAL_TABLES:
                write_parquet(table, self.path / f"{prefix}{name}.parquet")

    def _write_manifest(self, is_finished: bool) -> None:
        manifest = build_manifest(self._job, self._total_run_count)
        manifest["about"]["incomplete"] |= self._lacks_held_out
        manifest |= self._tracker.get_manifest_entries() | {"finished": is_finished}
        write_manifest(self.path, manifest)

    def _remove_entries(self, *names: str) -> None:
        for path in (self.path / name for name in names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


class TrialDirectory(OutputDirectory):
    """For real trainings. The journals hold everything, and old tables stay until the end."""

    def __init__(self, path: Path, job: Job, reopen: bool) -> None:
        super().__init__(path, job)
        if has_results(path):
            self._open_stored_search(StoredJob(path), reopen)
        self._start_search()

    def _open_stored_search(self, stored: StoredJob, reopen: bool) -> None:
        try:
            self._resume_from(stored)
        except UserError:
            if self._has_useful_work(stored):
                raise
            self._move_failed_search()
            return
        is_extended = reopen or get_budget_change(stored, self._job) == "raised"
        if stored.manifest["finished"] and not is_extended:
            self._load_stored_runs(stored)
        if not self._is_finished:
            self._tables, self.stored_runs = [], set()
            self.required_run_count = self._total_run_count
            for run in stored.runs_without_journal:
                raise UserError(
                    f"This search cannot resume without {get_journal_path(self.path, run)}. Start "
                    f"a new one from its results, with problem.known={format_path(self.path)}."
                )

    def _has_useful_work(self, stored: StoredJob) -> bool:
        """Return whether there is a result, or a first trial that may continue from its files."""
        if trials := [trial for record in stored.journals.values() for trial in record.ended]:
            return not all(trial.error for trial in trials) or bool(stored.runs_without_journal)
        files = (*self.path.glob(f"{EVALUATIONS}/*/*"), *self.path.glob(f"{SLURM}/*"))
        return any(file.suffix != ".log" for file in files) or bool(stored.runs_without_journal)

    def _move_failed_search(self) -> None:
        """Move a search without any result, so that the corrected one can start."""
        candidates = (self.path / f".failed-{number}" for number in itertools.count(1))
        destination = next(path for path in candidates if not path.exists())
        destination.mkdir()
        dependencies = (DEPENDENCIES_FILE, RECORDS_DIRECTORY)
        for name in (EVALUATIONS, SLURM, *TABLE_FILES, *dependencies, CHECKPOINTS, JOURNALS):
            if (self.path / name).exists():
                (self.path / name).replace(destination / name)
        message = "No training in %s had succeeded, so the changed search starts anew."
        logger.info(message, format_path(self.path))


class BenchmarkDirectory(OutputDirectory):
    """For a benchmark, whose repeats follow from the seed and are saved as they finish."""

    def __init__(self, path: Path, job: Job) -> None:
        super().__init__(path, job)
        self._final_path, self._unsaved_tables = path, list[Tables]()
        self._checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS
        self._apply_replacement()
        if has_results(path):
            self._resume_from(stored := StoredJob(path))
            if get_budget_change(stored, job) != "none":
                self.path = path / f"{LARGER_BUDGET}-{digest(job.identity)[:8]}"
                self.required_run_count, stored = self._total_run_count, StoredJob(self.path)
                if has_results(self.path):
                    self._resume_from(stored)
            if has_results(self.path):
                self._load_stored_runs(stored)
        self._start_search()

    def add_tables(self, tables: Tables) -> None:
        """Drop the runs that are stored already, which an extended batch repeats."""
        if repeated_runs := self.stored_runs.intersection(tables.runs["run"]):
            tables = Tables(*(table.filter(pl.col("run") > max(repeated_runs)) for table in tables))
        super().add_tables(tables)
        self._unsaved_tables.append(tables)
        if time.monotonic() >= self._checkpoint_time:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        if self._unsaved_tables:
            tables = concatenate_tables(self._unsaved_tables)
            self._write_tables(f"{CHECKPOINTS}/{tables.runs['run'][0]:08d}.", tables)
            self._unsaved_tables = []
        self._checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS

    def write_results(self) -> Tables:
        if self.stored_runs:
            self.write_checkpoint()  # so that a crash between the final files loses nothing
        tables = super().write_results()
        self._unsaved_tables = []
        if self.path != self._final_path:
            self.path.replace(self._final_path / REPLACEMENT)
            self.path = self._final_path
            self._apply_replacement()
        return tables

    def _apply_replacement(self) -> None:
        if (replacement := self.path / REPLACEMENT).exists():
            sync_directory(self.path)
            self._remove_entries(CHECKPOINTS)
            for name in (*TABLE_FILES, MANIFEST):
                with suppress(FileNotFoundError):
                    (replacement / name).replace(self.path / name)
            sync_directory(self.path)
            self._remove_entries(REPLACEMENT)
