"""The tables of a run of real trainings, made from its journal alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from evoarch.arrays import Floats
from evoarch.problem import HistoryMode, Objective
from evoarch.spaces.region import Limit
from evoarch.storage.columns import SUFFIX, TRIAL_COLUMNS, get_column_name
from evoarch.storage.layout import EVALUATIONS, get_trial_directory_name
from evoarch.storage.tables import (
    CURVES_SCHEMA,
    HISTORY_SCHEMA,
    TIMES_SCHEMA,
    Tables,
    add_lineage_columns,
    build_column,
)
from evoarch.storage.trials import RunRecord, TrialRecord, TrialState


class TableSettings(NamedTuple):
    """What the tables need of a job's settings."""

    objectives: Sequence[Objective]
    limits: Mapping[str, Limit]
    history: HistoryMode


def build_trial_tables(
    record: RunRecord, run: int, directory: Path | None, settings: TableSettings
) -> Tables:
    trials, known = [*record.known, *record.ended], len(record.known)
    rows = _build_rows(trials, run, directory, settings)
    rows = rows.with_columns(evaluation=(pl.int_range(pl.len()) + 1 - known).clip(0))
    score = (rows["objective"] * settings.objectives[0].sign).fill_null(-np.inf).to_numpy()
    score = np.where(rows["feasible"], score, -np.inf) if "feasible" in rows else score
    improves = score > np.maximum.accumulate(np.append(-np.inf, score))[:-1]
    best = rows.filter(improves).tail(1) if improves.any() else rows.clear(1)
    runs = best.select(
        pl.lit(run, pl.Int64).alias("run"),
        pl.col("genotype").alias("best"),
        "objective",
        pl.lit(len(trials) - known, pl.Int64).alias("evaluations"),
        pl.lit(rows["cost"].max() or 0.0).alias("cost"),
        pl.lit(record.stop_reason).alias("stop_reason"),
        pl.exclude(*HISTORY_SCHEMA, *TRIAL_COLUMNS, "feasible", "error"),
        *(name for name in ("parent_id", "lineage_steps") if name in rows),
        *(
            [pl.lit(rows["total_steps"].max(), pl.Int64).alias("total_steps")]
            if "total_steps" in rows
            else []
        ),
    )
    kept: dict[str, Any] = {
        "all": pl.lit(True),
        "improvements": pl.Series(improves),
        "none": pl.lit(False),
    }
    history = add_lineage_columns(rows, [trial.lineage for trial in trials])
    history = history.filter(kept[settings.history], pl.col("evaluation") > 0)
    return Tables(
        runs,
        history,
        rows.head(known),
        _build_curves(record, run, settings),
        _build_times(record, run),
    )


def _build_rows(
    trials: list[TrialRecord], run: int, directory: Path | None, settings: TableSettings
) -> pl.DataFrame:
    outcomes = [trial.outcome for trial in trials if trial.outcome]
    descriptors = list(dict.fromkeys(name for trial in trials for name in trial.descriptors))
    numbers = [o.numbers | t.descriptors for o, t in zip(outcomes, trials, strict=True)]
    measured = [name for name in settings.limits if name not in descriptors]
    first, *others = dict.fromkeys(
        [*(objective.name for objective in settings.objectives), *measured]
    )

    names, partial = (
        [objective.name for objective in settings.objectives],
        np.array([t.is_partial for t in trials], bool),
    )
    no_result = partial | np.array([bool(outcome.error) for outcome in outcomes], bool)

    def values(name: str) -> Floats:
        return np.array([one.get(name, np.nan) for one in numbers], float)

    columns: dict[str, Any] = {
        "run": np.full(len(trials), run),
        "evaluation": np.zeros(len(trials), np.int64),
        "genotype": pl.Series([trial.design for trial in trials], dtype=pl.String),
        "objective": np.where(no_result, np.nan, values(first)),
        "cost": np.cumsum([outcome.seconds for outcome in outcomes], dtype=float),
        **{
            get_column_name(name): np.where(partial & (name in names), np.nan, values(name))
            for name in others
        },
    }
    for name in descriptors:
        columns[get_column_name(name)] = build_column(
            name, [t.descriptors.get(name) for t in trials]
        )
    if measured:
        excesses = [settings.limits[name].compute_excess(values(name)) for name in measured]
        columns["feasible"] = np.sum(excesses, axis=0) == 0
    columns["id"] = pl.Series([trial.id for trial in trials], dtype=pl.Int64)
    columns["error"] = build_column("error", [o.error for o in outcomes]).cast(pl.String)
    columns["folder"] = pl.Series(_list_trial_directories(trials, run, directory), dtype=pl.String)
    columns |= _build_trial_columns(trials, np.where(partial, values(first), np.nan))
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.metrics):
        if name in descriptors or name not in (first, *others):
            title = name + SUFFIX if name in descriptors else get_column_name(name)
            columns[title] = build_column(
                title, [outcome.metrics.get(name) for outcome in outcomes]
            )
    return pl.DataFrame(columns, nan_to_null=True)


def _build_trial_columns(trials: list[TrialRecord], partial_objective: Floats) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if any(trial.reports or trial.state is TrialState.STOPPED for trial in trials):
        states = (trial.state.value if trial.state.is_finished else "failed" for trial in trials)
        columns["trial_state"] = pl.Series(list(states))
        columns["trial_steps"] = np.array([len(trial.reports) for trial in trials])
        columns["total_steps"] = np.cumsum([max(len(t.reports), t.id is not None) for t in trials])
    if any(trial.origin.parent_id for trial in trials):
        columns["parent_id"] = pl.Series([trial.parent_id for trial in trials], dtype=pl.Int64)
        steps = [trial.lineage_steps if trial.id else None for trial in trials]
        columns["lineage_steps"] = pl.Series(steps, dtype=pl.Int64)
    if any(trial.fidelity is not None for trial in trials):
        columns["trial_fidelity"] = build_column("", [trial.fidelity for trial in trials])
    return columns | {"partial_objective": partial_objective} if columns else columns


def _build_curves(record: RunRecord, run: int, settings: TableSettings) -> pl.DataFrame:
    """Of the running trials too."""
    rows = [(id, report) for id, trial in record.trials.items() for report in trial.reports]
    if not rows or settings.history != "all":
        return pl.DataFrame(schema=CURVES_SCHEMA)
    columns: dict[str, Any] = {"run": np.full(len(rows), run), "id": [id for id, _ in rows]}
    columns["step"] = [report.step for _, report in rows]
    first = settings.objectives[0].name
    for name in dict.fromkeys([first, *(name for _, report in rows for name in report.metrics)]):
        title = (
            "objective"
            if name == first
            else name + SUFFIX
            if name == "step"
            else get_column_name(name)
        )
        columns[title] = build_column(title, [report.metrics.get(name) for _, report in rows])
    return pl.DataFrame(columns).with_columns(pl.col("objective").cast(pl.Float64).fill_nan(None))


def _build_times(record: RunRecord, run: int) -> pl.DataFrame:
    rows = [
        (run, t.id, t.design, t.state.value, t.start_time and round(1000 * t.start_time), t.seconds)
        for t in record.trials.values()
    ]
    return pl.DataFrame(rows, TIMES_SCHEMA, orient="row")


def _list_trial_directories(
    trials: list[TrialRecord], run: int, directory: Path | None
) -> list[str | None]:
    used = (
        {f"{EVALUATIONS}/{p.name}" for p in directory.glob(f"{EVALUATIONS}/*")} if directory else ()
    )
    names = (trial.directory or get_trial_directory_name(run, trial.id) for trial in trials)
    return [n if t.directory or n in used else None for t, n in zip(trials, names, strict=True)]
