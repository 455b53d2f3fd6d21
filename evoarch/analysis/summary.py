"""The text summary of a job's result."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.scores import (
    format_column_summary,
    format_limits,
    format_number,
    format_point,
    get_metric_column,
    get_score_labels,
    spread,
    to_single_line,
)
from evoarch.engine.search import MAX_UNPAID_QUERIES
from evoarch.support.files import format_path

if TYPE_CHECKING:
    from evoarch.analysis.results import Result

Line = tuple[str, str]
"""A label and its text."""

MAX_FRONT_ROWS = 12
STOP_REASONS = {
    "cost": "the training budget was spent",
    "evaluations": "the evaluation budget was spent",
    "generations": "the generation limit was reached",
    "steps": "the budget of steps was spent",
    "budget": "the rest of the budget would not pay for another training",
    "seconds": "the time limit was reached",
    "target": "the target was reached",
    "patience": "the results had stopped improving",
    "callback": "the callback ended it",
    "returned": "the algorithm's function returned",
    "failures": "too many trainings failed in a row",
    "optimum": "the optimum was found",
    "exhausted": "nothing new was left: the whole space was evaluated",
    "stalled": f"stalled: the algorithm found nothing new in {MAX_UNPAID_QUERIES:,} queries",
}


def format_summary(result: "Result") -> str:
    """Format the title, a line for each label with text, and the problem's notes."""
    lines = list_summary_lines(result)
    width = max(len(label) for label, _ in lines)
    body = (f"  {label:<{width}}  {text}" for label, text in lines if text)
    return "\n".join([*map(to_single_line, [format_title(result), *body]), *result.about.notes])


def format_title(result: "Result") -> str:
    if len(result.runs) == 1:
        return result.title
    return f"{result.title}: mean ± standard deviation of {len(result.runs):,} runs"


def list_summary_lines(result: "Result") -> list[Line]:
    is_study = "study" in result.settings
    lines = _iterate_study_lines(result) if is_study else _iterate_search_lines(result)
    return [*lines, *list_source_lines(result)]


def list_source_lines(result: "Result") -> list[Line]:
    about = result.about
    return [
        ("protocol", about.protocol),
        ("data", about.source),
        ("folder", format_path(result.folder)),
    ]


def describe_missing_result(history: pl.DataFrame) -> str:
    """Explain why no trial in `history` is a result."""
    causes = []
    if "error" in history and len(errors := history["error"].drop_nulls()):
        last_line = errors[-1].strip().rpartition("\n")[2]
        causes.append(f"{len(errors):,} failed ({last_line[:200]})")
    if "feasible" in history and (count := (~history.drop_nulls("objective")["feasible"]).sum()):
        causes.append(f"{count:,} broke a limit")
    if "partial_objective" in history and (count := history["partial_objective"].count()):
        kind = "of a cheaper fidelity" if "trial_fidelity" in history else "cut short"
        causes.append(f"{count:,} were {kind}, and a whole training needs a larger budget")
    if history.is_empty():
        return "no evaluation with a result is stored"
    return ", ".join(causes) or "every evaluation failed or broke a limit"


def _iterate_study_lines(result: "Result") -> Iterator[Line]:
    for column in result.runs.drop("run").select(pl.selectors.numeric()):
        yield column.name, spread(column)


def _iterate_search_lines(result: "Result") -> Iterator[Line]:
    runs = result.runs
    missing_count = runs["objective"].null_count()
    has_result = missing_count < len(runs)
    if has_result:
        yield "best" if len(runs) == 1 else "best of all", result.best_run["best"]
        yield "best's files", format_path(result.best_folder)
    if missing_count:
        cause = "" if has_result else f": {describe_missing_result(result.history)}"
        yield "no result", f"in {missing_count} of {len(runs)} runs{cause}"
    yield from _iterate_score_lines(result)
    yield from iterate_true_score_lines(result)
    if len(result.objectives) > 1 and has_result:
        yield from _iterate_front_lines(result)
    yield from iterate_lineage_lines(result)
    yield from iterate_trial_count_lines(result)
    if "error" in result.history.columns and (count := result.history["error"].count()):
        yield "failed", f"{count:,} evaluations; the history's `error` column has the tracebacks"
    yield from iterate_stop_reason_lines(result)


def _iterate_score_lines(result: "Result") -> Iterator[Line]:
    """Yield the scores, each with its limit. A limit is shown even if no run has a result."""
    runs, objectives = result.runs, result.objectives
    limits = {
        get_metric_column(name, objectives): (name, f"limit: {limit}")
        for name, limit in format_limits(result.settings).items()
    }
    for column, label in get_score_labels(runs, objectives, result.about, result.settings).items():
        text = format_column_summary(runs, column, result.about)
        if column in limits:
            text = f"{text} ({limits.pop(column)[1]})".lstrip()
        yield label, text
    for name, limit in limits.values():
        yield name, f"({limit})"


def iterate_true_score_lines(result: "Result") -> Iterator[Line]:
    runs = result.runs
    if "true_rank" in runs and runs["true_rank"].count():
        rank = f"{'median ' if len(runs) > 1 else ''}rank {runs['true_rank'].median():,.10g}"  # type: ignore[str-bytes-safe]
        regret = f"regret {spread(runs['true_regret'])}"
        yield "true mean", f"{spread(runs['true_objective'])} ({regret}; {rank})"


def iterate_lineage_lines(result: "Result") -> Iterator[Line]:
    if "parent_id" in result.runs and result.runs["parent_id"].count():
        step_count = result.best_run["lineage_steps"]
        yield "best's lineage", f"{step_count:,} steps; retrain() gives the score from scratch"


def iterate_trial_count_lines(result: "Result") -> Iterator[Line]:
    for column, label, template in (
        ("trial_state", "trials", "{count:,} {value}"),
        ("trial_fidelity", "by fidelity", "{count:,} at {value}"),
    ):
        if column in result.history.columns and len(result.history):
            counts = result.history[column].value_counts().sort(column).rows()
            yield label, ", ".join(template.format(value=x, count=count) for x, count in counts)


def iterate_stop_reason_lines(result: "Result") -> Iterator[Line]:
    runs = result.runs
    reasons = runs["stop_reason"].value_counts().sort("count", "stop_reason", descending=True)
    for index, (reason, count) in enumerate(reasons.rows()):
        text = STOP_REASONS.get(reason, "not yet")
        yield "" if index else "ended", f"{text} ({count:,} runs)" if len(runs) > 1 else text


def _iterate_front_lines(result: "Result") -> Iterator[Line]:
    objectives = result.objectives
    front = pareto.compute_front(result.results, objectives)
    reference = pareto.compute_reference_point([result.results], objectives)
    volumes = spread(pl.Series(result.hypervolumes(reference)))
    yield "hypervolume", f"{volumes} (from {format_point(objectives, reference)})"
    if len(result.runs) > 1:
        yield "Pareto front", f"{len(front) / len(result.runs):.1f} designs a run"
        return
    names = ", ".join(objective.name for objective in objectives)
    yield "Pareto front", f"{len(front)} designs ({names})"
    rows = front.select(*pareto.get_objective_columns(objectives), "genotype").head(MAX_FRONT_ROWS)
    for *values, genotype in rows.rows():
        yield "", "".join(f"{format_number(value):>11}" for value in values) + f"  {genotype}"
    if len(front) > MAX_FRONT_ROWS:
        yield "", "… `evoarch report` lists them all"
