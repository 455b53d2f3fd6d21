"""The section on the time to a target: its expectation, its distribution and the speed-up."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from evoarch.analysis.plots.style import set_compact_ticks
from evoarch.analysis.scores import format_number
from evoarch.arrays import Floats
from evoarch.report import statistics
from evoarch.report.layout import MAX_PLOTTED_PANELS, build_grid_figures, describe_omissions
from evoarch.report.panels import Panel, build_row
from evoarch.report.sections import Figure, Section, Table
from evoarch.report.styles import LineStyles, assign_line_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TEXT = (
    "The expected running time (ERT) is all that the runs spent up to the target, or up to their "
    "end if they missed it, divided by the runs that reached it. The speed-up is the baseline's "
    "ERT over the group's, with a 95% bootstrap interval. Unless one is given, the "
    "target is the baseline's final mean."
)
TABLE_CAPTION = (
    "The expected running time (ERT) to the target, and the speed-up over the baseline with "
    "its 95% interval."
)
FIGURE_CAPTION = "The share of all runs that have reached the target (ECDF)."


class RunTimes(NamedTuple):
    to_target: Floats
    """When each run reached the target, or infinity."""

    totals: Floats


class Timing(NamedTuple):
    """The times to one panel's target, by group."""

    panel: Panel
    target_text: str
    run_times: dict[str, RunTimes]
    mean_times: dict[str, float]
    """When the mean over the runs reached the target."""


def build_section(panels: Sequence[Panel]) -> Section | None:
    timings = [timing for x in panels if x.is_search and (timing := _compute_timing(x))]
    if not timings:
        return None
    table = _build_table(panels, timings)
    return Section("Time to a target", TEXT, [table, *_build_figures(timings)])


def _compute_timing(panel: Panel) -> Timing | None:
    target, progressions = panel.options.target, panel.progressions
    if panel.first.about.runtimes and (target is None or not progressions):
        run_times = {}
        for label, group in panel.groups.items():
            totals = group.runs[panel.axis].to_numpy().astype(float)
            is_success = np.isfinite(panel.finals[label])
            run_times[label] = RunTimes(np.where(is_success, totals, np.inf), totals)
        return Timing(panel, "the optimum", run_times, {})
    if not progressions:
        return None
    if target is None:
        values = panel.groups[panel.baseline].runs["objective"].drop_nulls().to_numpy()
        if not len(values) or not np.isfinite(values).all():
            return None
        target = float(np.clip(values.mean(), values.min(), values.max()))
    return Timing(
        panel,
        f"{panel.first.objectives[0].name} {target:.6g}",
        {
            label: RunTimes(progression.compute_times_to_target(target), progression.totals)
            for label, progression in progressions.items()
        },
        {
            label: progression.compute_time_to_mean(target)
            for label, progression in progressions.items()
        },
    )


def _build_table(panels: Sequence[Panel], timings: Sequence[Timing]) -> Table:
    rows = [row for timing in timings for row in _iterate_rows(panels, timing)]
    numbers = pl.DataFrame(rows, infer_schema_length=None)
    cells = numbers.with_columns(
        pl.Series(column.name, map(_format_time, column))
        for column in numbers
        if column.dtype.is_float()
    )
    ert, panel_column = pl.col("ERT"), "problem" if len(panels) > 1 else "target"
    is_fastest = (ert == ert.min().over(panel_column)) & ert.is_finite()
    fastest_rows = numbers.select(is_fastest).to_series().arg_true()
    bold = {(row, "ERT") for row in fastest_rows} if len(fastest_rows) < len(numbers) else set()
    return Table("time_to_target", TABLE_CAPTION, cells, numbers=numbers, bold=bold)


def _format_time(value: float | None) -> str:
    if value is None or math.isnan(value):
        return ""
    return "∞" if math.isinf(value) else format_number(value, digits=3)


def _iterate_rows(panels: Sequence[Panel], timing: Timing) -> Iterator[dict[str, Any]]:
    panel, baseline = timing.panel, timing.run_times.get(timing.panel.baseline)
    baseline_samples = None
    if baseline and len(baseline.totals) > 1 and len(timing.run_times) > 1:
        baseline_samples = statistics.sample_running_times(*baseline, seed=0)
    for label, times in timing.run_times.items():
        ert = statistics.compute_expected_running_time(*times)
        row = build_row(panels, panel, target=timing.target_text, group=label) | {
            "baseline": panel.baseline,
            "reached": f"{np.isfinite(times.to_target).sum()} of {len(times.totals)}",
            "unit": panel.axis_unit,
            "ERT": float(ert),
        }
        if len(timing.run_times) > 1:
            row |= dict.fromkeys(("speed-up", "95% low", "95% high"))
        if baseline and label != panel.baseline:
            with np.errstate(divide="ignore", invalid="ignore"):
                row["speed-up"] = float(statistics.compute_expected_running_time(*baseline) / ert)
            if baseline_samples is not None and len(times.totals) > 1:
                samples = statistics.sample_running_times(*times, seed=1)
                interval = statistics.compute_ratio_interval(baseline_samples, samples)
                row["95% low"], row["95% high"] = interval
        if label in timing.mean_times:
            row["mean reaches the target at"] = timing.mean_times[label]
        yield row


def _build_figures(timings: Sequence[Timing]) -> list[Figure]:
    panels, plotted = [timing.panel for timing in timings], timings[:MAX_PLOTTED_PANELS]
    if all(len(x.totals) == 1 for timing in plotted for x in timing.run_times.values()):
        return []
    return build_grid_figures(
        "time_to_target",
        FIGURE_CAPTION + describe_omissions(panels),
        plotted,
        functools.partial(_plot_distribution, assign_line_styles(panels)),
        lambda timing: [timing.panel],
    )


def _plot_distribution(styles: LineStyles, axes: "Axes", timing: Timing) -> None:
    panel = timing.panel
    for label in (label for label in panel.plotted_labels if label in timing.run_times):
        times, totals = timing.run_times[label]
        success_times, counts = np.unique(times[np.isfinite(times)], return_counts=True)
        percentages = 100 * np.append(0, counts.cumsum()) / len(times)
        points = [0, *success_times, totals.max()], np.append(percentages, percentages[-1])
        axes.step(*points, where="post", label=label, linewidth=1.2, **styles[label])
    axes.set_title(f"{panel.wrapped_title}\ntarget: {timing.target_text}")
    axes.set(xlabel=panel.axis_label, ylabel="runs at the target (%)")
    axes.set(xlim=(0, None), ylim=(0, 102))
    set_compact_ticks(axes.xaxis)
