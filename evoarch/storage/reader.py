"""Reads results from output directories."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from evoarch.config.settings import build_component
from evoarch.errors import UserError
from evoarch.ground_truth import GroundTruth
from evoarch.identity.mutations import Mutations
from evoarch.problem import About, HistoryMode, Objective, Problem
from evoarch.spaces.region import Limit
from evoarch.storage.columns import get_column_name
from evoarch.storage.journal import JournalStorage
from evoarch.storage.layout import (
    CHECKPOINTS,
    JOURNALS,
    MANIFEST,
    REPLACEMENT,
    SWEEP,
    get_journal_path,
)
from evoarch.storage.released_formats import add_descriptors, migrate_format1
from evoarch.storage.tables import (
    Tables,
    build_column,
    concatenate_frames,
    concatenate_tables,
    stack_by_run,
)
from evoarch.storage.trial_tables import TableSettings, build_trial_tables
from evoarch.storage.trials import RunRecord

FORMAT = 3

OPTIONAL_TABLES = Tables._field_defaults
"""The tables that are written only if they have rows."""

TableName: TypeAlias = Literal["runs", "history", "known", "curves", "times"]


@dataclass(frozen=True)
class StoredJob:
    """One job's output directory, finished or not."""

    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        file = self._get_path(MANIFEST)
        try:
            manifest = json.loads(file.read_bytes())
            version, _ = manifest["format"], manifest["identity"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged, or is not evoarch's ({error!r}).") from None
        if version not in range(1, FORMAT + 1):
            raise UserError(
                f"{file} has format {version}; this evoarch reads up to {FORMAT}. Upgrade it."
            )
        return migrate_format1(manifest) if version == 1 else manifest

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return tuple(Objective(**objective) for objective in self.manifest["objectives"])

    @property
    def about(self) -> About:
        """The stored description, unless missing data has been fetched since."""
        stored: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in self.manifest["about"].items()
        }
        return self._completed_problem.about if self._completed_problem else About(**stored)

    def read(self, table: TableName) -> pl.DataFrame:
        """Return the rows of all finished runs, with held-out metrics that were fetched later."""
        frame = self._read_rows(table)
        return (
            add_held_out_metrics(frame, self._completed_problem, self._truth)
            if self._completed_problem
            else frame
        )

    def _read_rows(self, table: TableName) -> pl.DataFrame:
        """Return the stored rows. While a search is unfinished, they come from its journals."""
        if not any(self.path.glob(f"{JOURNALS}/run-*.jsonl")):
            return self._read_saved_table(table)
        if self.manifest["finished"]:
            with suppress(UserError):
                return self._read_saved_table(table)
        rebuilt = getattr(
            self._build_tables_from_journals(self.manifest["identity"]["history"]), table
        )
        with suppress(UserError):  # a run whose journal is lost keeps the rows that it had
            saved, lost = (
                self._read_saved_table(table),
                pl.col("run").is_in(self.runs_without_journal),
            )
            return stack_by_run([rebuilt.filter(~lost), saved.filter(lost)])
        return rebuilt

    def read_full_history(self) -> pl.DataFrame:
        """Return every evaluation that the journals hold, even if `history` stores fewer."""
        if self.manifest["identity"]["history"] == "all" or not self.journals:
            return self.read("history")
        return self._build_tables_from_journals("all").history

    def read_saved_tables(self) -> Tables:
        return Tables(*map(self._read_saved_table, get_args(TableName)))

    @property
    def mutations(self) -> Mutations:
        return Mutations(**self.manifest.get("own_changes", {}))

    @cached_property
    def journals(self) -> dict[int, RunRecord]:
        files = self.path.glob(f"{JOURNALS}/run-*.jsonl")
        runs = sorted(int(file.stem[4:]) for file in files if file.stem[4:].isdigit())
        return {
            run: RunRecord(JournalStorage(get_journal_path(self.path, run)).read_events())
            for run in runs
        }

    @property
    def runs_without_journal(self) -> list[int]:
        """The runs whose tables hold more than their journals."""
        with suppress(UserError, pl.exceptions.ColumnNotFoundError):
            counts = self._read_saved_table("runs").select("run", "evaluations").rows()
            return [r for r, n in counts if len(self.journals.get(r, RunRecord()).ended) < n]
        return []

    def _build_tables_from_journals(self, history: HistoryMode) -> Tables:
        settings = TableSettings(self.objectives, self._limits, history)
        for record in self.journals.values():
            add_descriptors(record, self.manifest)
        return concatenate_tables(
            build_trial_tables(r, run, self.path, settings) for run, r in self.journals.items()
        )

    def _read_saved_table(self, table: str) -> pl.DataFrame:
        """Read the final tables and the checkpoints. A run counts once it is in `runs`."""
        sources = []
        # Checkpoints are read first, as a writer removes them after it has written the rest.
        for file in sorted(self.path.glob(f"{CHECKPOINTS}/*.runs.parquet")):
            with suppress(UserError):  # those runs are repeated
                get_path = functools.partial(_get_sibling_path, file)
                sources.append(_read_tables(get_path, ("runs", "history", table)))
        if (self.path / REPLACEMENT).exists():
            sources.clear()
        if self._get_path("runs.parquet").exists():
            sources.insert(
                0, _read_tables(lambda t: self._get_path(f"{t}.parquet"), ("runs", table))
            )
        frames, seen = [pl.DataFrame(schema={"run": pl.Int64})], pl.Series(dtype=pl.Int64)
        for source in sources:
            new = source["runs"]["run"].filter(~source["runs"]["run"].is_in(seen.implode()))
            frames.append(source[table].filter(pl.col("run").is_in(new.implode())))
            seen.append(new)
        return stack_by_run(frames[1:] or frames)

    def _get_path(self, name: str) -> Path:
        return new if (new := self.path / REPLACEMENT / name).exists() else self.path / name

    @cached_property
    def _completed_problem(self) -> Problem | None:
        """The problem, if these results lack held-out metrics or regrets that it has now."""
        old = self.manifest["format"] == 1
        if not (old or self.manifest["about"]["incomplete"]):
            return None
        try:
            problem = build_component("problem", self.manifest["identity"])
            same = problem.fingerprints().items() <= self.manifest["fingerprints"].items()
        except (UserError, OSError):
            return None
        lost = problem.about.incomplete and not (old and self.manifest["about"]["incomplete"])
        return problem if same and not lost else None

    @cached_property
    def _truth(self) -> GroundTruth:
        assert self._completed_problem
        return GroundTruth(self._completed_problem, self._limits)

    @property
    def _limits(self) -> dict[str, Limit]:
        return {k: Limit(**bounds) for k, bounds in self.manifest["settings"]["limits"].items()}


def add_held_out_metrics(frame: pl.DataFrame, problem: Problem, truth: GroundTruth) -> pl.DataFrame:
    column = next((name for name in ("best", "genotype") if name in frame.columns), None)
    if column is None or not len(distinct := frame[column].drop_nulls().unique()):
        return frame
    genotypes = problem.space.parse(distinct.to_list())
    metrics = {get_column_name(name): x for name, x in problem.held_out_metrics(genotypes).items()}
    metrics |= truth.columns(genotypes, final=column == "best")
    added = pl.DataFrame({column: distinct, **metrics}, nan_to_null=True)
    joined = frame.drop(list(metrics), strict=False).join(
        added, column, "left", maintain_order="left"
    )
    return pl.DataFrame([joined[name] for name in dict.fromkeys([*frame.columns, *metrics])])


def _get_sibling_path(runs: Path, table: str) -> Path:
    return runs.with_name(runs.name.replace("runs", table))


def _read_tables(get_path: Callable[[str], Path], tables: Iterable[str]) -> dict[str, pl.DataFrame]:
    files = {table: get_path(table) for table in tables}
    return {
        table: _read_table(file)
        if table not in OPTIONAL_TABLES or file.exists()
        else OPTIONAL_TABLES[table]
        for table, file in files.items()
    }


def _read_table(file: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(file.read_bytes())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, FileNotFoundError) as error:
        raise UserError(f"{file} is damaged or missing: {error}") from None


def read_sweep(directory: Path) -> dict[str, Any]:
    """Return a sweep's varied keys, its report options, whether it finished, and what failed."""
    file = directory / SWEEP
    try:
        state = json.loads(file.read_bytes())
        return {key: state[key] for key in ("swept", "report", "finished", "failed")}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged, or is not evoarch's ({error!r}).") from None


def find_jobs(directory: Path) -> list[StoredJob]:
    """Return the job in a directory, or else all jobs below it."""
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory.")
    jobs = list(_iterate_jobs(directory))
    if not jobs:
        raise UserError(
            f"{directory} holds no evoarch results: there is no {MANIFEST} in or below it."
        )
    return jobs


def _iterate_jobs(directory: Path) -> Iterator[StoredJob]:
    if (directory / MANIFEST).is_file():
        yield StoredJob(directory)
        return
    for child in sorted(directory.iterdir()):
        if child.is_dir() and not child.name.startswith(".") and not child.is_symlink():
            yield from _iterate_jobs(child)


def load_table(directory: Path, table: TableName) -> pl.DataFrame:
    """Return the rows of all jobs, with a column for each setting and one for the job."""
    jobs = find_jobs(directory)
    identities = [job.manifest["identity"] for job in jobs]
    keys = dict.fromkeys(key for identity in identities for key in identity)
    settings = pl.DataFrame(
        [build_column(key, [identity.get(key) for identity in identities]) for key in keys]
    )
    frames = [job.read(table).with_columns(job=pl.lit(index)) for index, job in enumerate(jobs)]
    rows = concatenate_frames(frames)
    settings = settings.with_columns(job=pl.Series([str(job.path) for job in jobs]))
    repeated = settings.drop(set(rows.columns) - {"job"}, strict=False)[rows["job"]]
    return pl.DataFrame([*rows.drop("job"), *repeated])
