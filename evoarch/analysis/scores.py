"""Selects the score columns of the runs, and formats their values."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evoarch.arrays import Floats
from evoarch.problem import About, Objective
from evoarch.storage.columns import get_column_name

if TYPE_CHECKING:
    import polars as pl

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def to_single_line(value: object) -> str:
    """Convert a value to text with a space for each control character. None becomes empty."""
    return "" if value is None else CONTROL_CHARACTERS.sub(" ", str(value))


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_number(value: float, scale: float | None = None, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits of `scale`, which defaults to `value`."""
    magnitude = abs(value if scale is None else scale)
    if magnitude and not 1e-4 <= magnitude < 1e12:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(magnitude)), 0) if magnitude else 0
    return f"{value:,.{decimals}f}"


def format_cell(value: Any) -> str:
    """Format a gene or a metric of any type for a table."""
    return format_number(value) if isinstance(value, float) else to_single_line(value)


def spread(values: "pl.Series") -> str:
    """Format values as their mean ± standard deviation, or as one number if all are equal.

    Args:
        values: Numbers. Nulls are ignored.

    Returns:
        The text, which is empty if there are no values.
    """
    sample = values.drop_nulls().to_numpy().astype(float)
    if not len(sample):
        return ""
    if sample.min() == sample.max():
        return format_number(sample[0]) if values.dtype.is_float() else f"{int(sample[0]):,}"
    with np.errstate(all="ignore"):
        mean, deviation = sample.mean(), sample.std(ddof=1)
    scale = max(abs(mean), deviation)
    return f"{format_number(mean, scale)} ± {format_number(deviation, scale)}"


def half_interval(sample: Floats) -> Any:
    """Compute half the width of the mean's 95% confidence interval, by Student's t.

    Args:
        sample: Values, with the observations along axis 0.

    Returns:
        The half-width for each column, or NaN if there are fewer than two observations.
    """
    from scipy.special import stdtrit

    if len(sample) < 2:
        return math.nan
    with np.errstate(all="ignore"):
        return stdtrit(len(sample) - 1, 0.975) * sample.std(axis=0, ddof=1) / math.sqrt(len(sample))


def format_axis_label(objective: Objective) -> str:
    return f"{objective.name} ({objective.unit})" if objective.unit else objective.name


def format_point(objectives: Sequence[Objective], values: Sequence[float]) -> str:
    pairs = zip(objectives, values, strict=True)
    return ", ".join(f"{objective.name} {format_number(value)}" for objective, value in pairs)


def format_limits(settings: Mapping[str, Any]) -> dict[str, str]:
    """Describe each limit in a job's settings, such as `at most 0.5`, by its metric's name."""
    bounds = defaultdict(list)
    for bound, phrase in (("min", "at least"), ("max", "at most")):
        for key, value in settings.items():
            match = re.fullmatch(rf"limits\.(.+)\.{bound}", key, re.DOTALL)
            if match and value is not None:
                number = value if isinstance(value, str) else f"{value:,.12g}"
                bounds[match[1]].append(f"{phrase} {number}")
    return {name: " and ".join(phrases) for name, phrases in bounds.items()}


def get_metric_column(name: str, objectives: Sequence[Objective]) -> str:
    return "objective" if name == objectives[0].name else get_column_name(name)


def get_score_labels(
    runs: "pl.DataFrame", objectives: Sequence[Objective], about: About, settings: Mapping[str, Any]
) -> dict[str, str]:
    """Return the labels of the objectives, scores, limited metrics and costs, by their column."""
    labels = {get_metric_column(x.name, objectives): format_axis_label(x) for x in objectives}
    for name in (*about.scores, *format_limits(settings)):
        labels.setdefault(get_metric_column(name, objectives), name)
    labels["evaluations"] = "evaluations"
    labels |= {"total_steps": "steps", "simulated_seconds": "simulated time (s)"}
    if "cost" in runs.columns and runs["cost"].sum():
        labels["cost"] = "training time (s)"
    return {column: label for column, label in labels.items() if column in runs.columns}


def format_column_summary(runs: "pl.DataFrame", column: str, about: About) -> str:
    """Format a column's `spread`, or a lower bound if unfinished runs would bias its mean."""
    unfinished_count = (runs["stop_reason"] != "optimum").sum() if column in about.runtimes else 0
    if not unfinished_count:
        return spread(runs[column])
    lower_bound = format_number(runs[column].to_numpy().astype(float).mean())
    return f"≥ {lower_bound} (success rate {len(runs) - unfinished_count:,}/{len(runs):,})"
