"""The section that plots the best result so far against the budget spent."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from evoarch.analysis.plots.style import plain_log_ticks, set_compact_ticks
from evoarch.analysis.scores import format_axis_label, half_interval
from evoarch.arrays import Floats
from evoarch.report.layout import MAX_PLOTTED_PANELS, build_grid_figures, describe_omissions
from evoarch.report.panels import Panel
from evoarch.report.sections import Figure, Section
from evoarch.report.styles import LineStyles, assign_line_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINT_COUNT = 200
ZOOM_START_FRACTION = 0.15
"""The y axis covers the values that the curves have after this fraction of the budget."""

MAX_QUARTILE_GROUPS = 4
"""With more groups, quartile bands would overlap, so confidence bands are drawn instead."""

REGRET_COLUMN = "true_regret"


def build_section(panels: Sequence[Panel]) -> Section | None:
    note = ""
    if any(panel.first.about.test for panel in panels):
        note = " A test score is that of the best so far by the objective."
    figures = build_figures(panels, "best_so_far", plot_regret=False, note=note)
    return Section("Best so far", "", [*figures]) if figures else None


def build_figures(
    panels: Sequence[Panel], name: str, plot_regret: bool, note: str = ""
) -> list[Figure]:
    """Build the figures of either the regret or all other columns of the progressions."""
    panels = [panel for panel in panels if panel.is_search and panel.progressions]
    plots = [
        (panel, column)
        for panel in panels[:MAX_PLOTTED_PANELS]
        for column in dict.fromkeys(
            x for curve in panel.progressions.values() for x in curve.values
        )
        if (column == REGRET_COLUMN) == plot_regret
    ]
    use_quartiles = all(len(panel.plotted_labels) <= MAX_QUARTILE_GROUPS for panel in panels)
    band = "the band from 25% to 75%" if use_quartiles else "its 95% confidence band"
    caption = f"The mean over runs, with {band}.{note}{describe_omissions(panels)}"
    plot_column = functools.partial(_plot_column, assign_line_styles(panels), use_quartiles)
    return build_grid_figures(name, caption, plots, plot_column, lambda plot: plot[:1])


def _compute_band(values: Floats, use_quartiles: bool) -> Floats:
    if use_quartiles:
        return np.quantile(values, (0.25, 0.75), axis=0)
    return values.mean(axis=0) + np.nan_to_num(half_interval(values)) * np.array([[-1], [1]])


def _plot_column(
    styles: LineStyles, use_quartiles: bool, axes: "Axes", plot: tuple[Panel, str]
) -> None:
    panel, column = plot
    progressions = {
        label: progression
        for label, progression in panel.progressions.items()
        if label in panel.plotted_labels and column in progression.values
    }
    max_budget = max((progression.totals.max() for progression in progressions.values()), default=1)
    visible_values = []
    for label, progression in progressions.items():
        budgets = np.linspace(0, progression.totals.max(), POINT_COUNT + 1)
        values = progression.get_values_at(budgets, column)[np.unique(progression.run)]
        has_all_runs = np.isfinite(values).all(axis=0)
        if not has_all_runs.any():
            continue
        budgets, values = budgets[has_all_runs], values[:, has_all_runs]
        mean, band, style = values.mean(axis=0), _compute_band(values, use_quartiles), styles[label]
        drawstyle = "steps-post" if len(values) == 1 else "default"
        axes.plot(budgets, mean, label=label, linewidth=1.2, drawstyle=drawstyle, **style)
        opacity = min(0.2, 0.45 / len(progressions)) if use_quartiles else 0.1
        axes.fill_between(budgets, *band, color=style["color"], alpha=opacity, linewidth=0)
        visible_values.append(mean[budgets >= min(ZOOM_START_FRACTION * max_budget, budgets[-1])])
        if column != REGRET_COLUMN:
            visible_values.append(band[:, -1])
    if column != REGRET_COLUMN and (optimum := panel.get_optimum(column)) is not None:
        axes.axhline(optimum, color="#444444", linewidth=0.6, label="the best true mean")
        visible_values.append(np.array([optimum]))
    if visible_values:
        _set_value_range(axes, np.concatenate(visible_values), allow_log=column == REGRET_COLUMN)
    objective = panel.first.objectives[0]
    name = {"objective": objective.name, REGRET_COLUMN: "regret"}.get(column, column)
    axes.set(title=panel.wrapped_title, xlabel=panel.axis_label, xlim=(0, max_budget))
    axes.set_ylabel(format_axis_label(objective._replace(name=name)))
    set_compact_ticks(axes.xaxis)


def _set_value_range(axes: "Axes", values: Floats, allow_log: bool) -> None:
    low, high = values.min(), values.max()
    if allow_log and 0 < 5 * low < high:
        axes.set(yscale="log", ylim=(low / 1.3, high * 1.15))
        plain_log_ticks(axes.yaxis)
    elif margin := 0.06 * (high - low):
        axes.set_ylim(low - margin, high + margin)
