"""The section that plots the result against a swept number, such as a problem's size."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evoarch.analysis.labels import labels
from evoarch.analysis.plots.style import line_style, plain_log_ticks
from evoarch.analysis.scores import format_axis_label, half_interval
from evoarch.report.layout import build_grid_figures
from evoarch.report.panels import MAX_PLOTTED_GROUPS, Panel
from evoarch.report.sections import Section
from evoarch.report.styles import LineStyles, assign_line_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CAPTION = (
    "Means with 95% confidence intervals. For runtimes, ▲ marks a lower bound, where some runs did "
    "not reach the optimum, and the exponent is the slope of a line fitted on the log scales."
)
MAX_EXPLICIT_TICKS = 6


class Point(NamedTuple):
    """One group, as a point of a series."""

    panel: Panel
    label: str

    @property
    def settings(self) -> dict[str, Any]:
        return self.panel.groups[self.label].settings


class ScalingPlot(NamedTuple):
    swept_key: str
    series: dict[str, list[Point]]

    @property
    def points(self) -> list[Point]:
        return [point for points in self.series.values() for point in points]


def build_section(panels: Sequence[Panel]) -> Section | None:
    points_by_problem: dict[str, list[Point]] = defaultdict(list)
    for panel in (panel for panel in panels if panel.is_search):
        problem = panel.first.settings["problem"]
        points_by_problem[problem] += [Point(panel, label) for label in panel.groups]
    plots = [plot for points in points_by_problem.values() if (plot := _find_scaling_plot(points))]
    styles = assign_line_styles([plot.points[0].panel for plot in plots])
    figures = build_grid_figures(
        "scaling",
        CAPTION,
        plots,
        functools.partial(_plot_scaling, styles),
        lambda plot: (point.panel for point in plot.points),
    )
    return Section("Scaling", "", [*figures]) if figures else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _find_scaling_plot(points: list[Point]) -> ScalingPlot | None:
    """Find a numeric problem option with two values, or else any numeric setting with three."""
    values = defaultdict(set)
    for point in points:
        for key, value in point.settings.items():
            if _is_number(value):
                values[key].add(value)
    for key in sorted(values, key=lambda key: (not key.startswith("problem."), -len(values[key]))):
        min_length = 2 if key.startswith("problem.") else 3
        if len(values[key]) < min_length:
            continue
        candidates = _group_series([x for x in points if _is_number(x.settings.get(key))], key)
        if series := [(label, x) for label, x in candidates.items() if len(x) >= min_length]:
            return ScalingPlot(key, dict(series[:MAX_PLOTTED_GROUPS]))
    return None


def _group_series(points: list[Point], swept_key: str) -> dict[str, list[Point]]:
    """Group points that differ only in `swept_key` and in numbers that are a function of it."""
    value_pairs = defaultdict(set)
    for point in points:
        for key, value in point.settings.items():
            value_pairs[key].add((point.settings[swept_key], value if _is_number(value) else None))
    dependent_keys = {
        key
        for key, pairs in value_pairs.items()
        if len(pairs) == len(dict(pairs)) and all(value is not None for _, value in pairs)
    }
    independent_settings = [
        {key: value for key, value in point.settings.items() if key not in dependent_keys}
        for point in points
    ]
    series = defaultdict(list)
    for label, point in zip(labels(independent_settings), points, strict=True):
        series[label].append(point)
    return {
        label: sorted(members, key=lambda point: point.settings[swept_key])
        for label, members in series.items()
        if len({point.settings[swept_key] for point in members}) == len(members)
    }


def _plot_scaling(styles: LineStyles, axes: "Axes", plot: ScalingPlot) -> None:
    key, panel = plot.swept_key, plot.points[0].panel
    for index, (label, points) in enumerate(plot.series.items()):
        _plot_series(axes, key, label, points, styles.get(label) or line_style(index))
    sizes = sorted({point.settings[key] for point in plot.points})
    is_runtime = bool(panel.first.about.runtimes)
    if sizes[0] > 0 and (is_runtime or sizes[-1] > 8 * sizes[0]):
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
        if len(sizes) <= MAX_EXPLICIT_TICKS:
            axes.set_xticks(sizes)
    if is_runtime:
        axes.set(yscale="log", ylabel=f"{panel.axis_label} to the optimum")
        plain_log_ticks(axes.yaxis)
    else:
        axes.set_ylabel(format_axis_label(panel.criterion))
    problem_name = panel.first.about.title.partition(" (")[0] or panel.first.settings["problem"]
    axes.set_title(problem_name if key.startswith("problem.") else panel.wrapped_title)
    axes.set_xlabel(key.removeprefix("problem."))


def _plot_series(
    axes: "Axes", key: str, label: str, points: list[Point], style: dict[str, Any]
) -> None:
    budget_column, is_runtime = points[0].panel.axis, bool(points[0].panel.first.about.runtimes)
    rows: list[tuple[float, float, float]] = []
    for point in points:
        size, final_values = point.settings[key], point.panel.finals[point.label]
        spent = point.panel.groups[point.label].runs[budget_column].to_numpy()
        if np.isfinite(final_values).all():
            sample = spent if is_runtime else final_values
            rows.append((size, sample.mean(), half_interval(sample)))
        elif is_runtime:
            axes.plot(size, spent.mean(), "^", color=style["color"])
    sizes, means, errors = np.reshape(rows, (-1, 3)).T
    axes.errorbar(
        sizes, means, errors, label=label, marker="o", markersize=3, linewidth=1.2, **style
    )
    if is_runtime and len(sizes) > 1 and min(*sizes, *means) > 0:
        exponent = np.polyfit(np.log(sizes), np.log(means), 1)[0]
        axes.annotate(
            f"exponent {exponent:.2f}",
            xy=(0, 1),
            xytext=(6, -10 * len(axes.texts)),
            xycoords="axes fraction",
            textcoords="offset points",
            color=style["color"],
            size="small",
            va="top",
        )
