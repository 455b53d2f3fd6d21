"""The section with the Pareto fronts of several groups."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.plots.style import set_compact_ticks
from evoarch.analysis.scores import format_axis_label, format_cell, format_point
from evoarch.report.layout import MAX_PLOTTED_PANELS, build_grid_figures, describe_omissions
from evoarch.report.panels import Panel, get_data_label
from evoarch.report.sections import Section, Table
from evoarch.report.styles import LineStyles, assign_line_styles
from evoarch.storage.columns import get_column_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def build_section(panels: Sequence[Panel]) -> Section | None:
    panels = [panel for panel in panels if panel.is_search and len(panel.first.objectives) > 1]
    if not panels:
        return None
    caption = "The front of each group's median run, in the first two objectives."
    figures = build_grid_figures(
        "pareto_fronts",
        caption + describe_omissions(panels),
        panels[:MAX_PLOTTED_PANELS],
        functools.partial(_plot_fronts, assign_line_styles(panels)),
        lambda panel: [panel],
    )
    tables = [build_table(panel, number) for number, panel in enumerate(panels, 1)]
    return Section("Trade-offs", "", [*figures, *tables])


def build_table(panel: Panel, number: int) -> Table:
    """Build the table of the designs on the front of each group's median run."""
    objectives = panel.first.objectives
    titles = (get_column_name(format_axis_label(objective)) for objective in objectives)
    columns = dict(zip(titles, pareto.get_objective_columns(objectives), strict=True))
    numbers = pl.concat(
        _get_median_front(panel, label).select(group=pl.lit(label), **columns, design="genotype")
        for label in panel.groups
    )
    cells = numbers.with_columns(
        pl.Series(title, map(format_cell, numbers[title]), pl.String) for title in columns
    )
    if sum(len(group.runs) for group in panel.groups.values()) > 1:
        point = format_point(objectives, panel.reference_point)
        caption = f"{panel.title}: the median runs' fronts. Hypervolumes are measured from {point}."
    else:
        caption = "The designs that no other design beats in every objective."
        cells = cells.drop("group")
    name = f"pareto_front_{number}"
    return Table(name, caption, cells, numbers=numbers, data=get_data_label([panel]))


def _get_median_front(panel: Panel, label: str) -> pl.DataFrame:
    hypervolumes = panel.finals[label]
    median_run = int(np.argsort(hypervolumes, kind="stable")[len(hypervolumes) // 2])
    return panel.fronts[label].filter(run=median_run)


def _plot_fronts(styles: LineStyles, axes: "Axes", panel: Panel) -> None:
    first, second, *other_objectives = panel.first.objectives
    for label in panel.plotted_labels:
        front = _get_median_front(panel, label)
        style = dict(styles[label])
        if other_objectives:
            style["linestyle"] = "none"
        points = front[get_column_name(second.name)], front["objective"]
        axes.step(*points, where="pre", marker="o", label=label, **style)
    axes.set(xlabel=format_axis_label(second), ylabel=format_axis_label(first))
    axes.set_title(panel.wrapped_title)
    set_compact_ticks(axes.xaxis)
