"""The section with each group's final scores."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evoarch.analysis.scores import (
    format_column_summary,
    format_number,
    get_score_labels,
    half_interval,
)
from evoarch.report.panels import Panel
from evoarch.report.sections import Section
from evoarch.report.table_builder import TableBuilder
from evoarch.storage.columns import get_column_name


def build_section(panels: Sequence[Panel]) -> Section | None:
    search_panels = [panel for panel in panels if panel.is_search]
    builder = TableBuilder(panels)
    for panel in search_panels:
        for label in panel.groups:
            _add_group_row(builder, panel, label)
    if not builder:
        return None
    criteria = " or ".join(dict.fromkeys(panel.criterion.name for panel in search_panels))
    caption = f"Mean ± standard deviation, and the 95% confidence interval of the mean {criteria}."
    printed = not any(panel.first.about.runtimes for panel in search_panels)
    return Section("Final scores", "", [builder.build_table("final_scores", caption, printed)])


def _add_group_row(builder: TableBuilder, panel: Panel, label: str) -> None:
    runs, final_values = panel.groups[label].runs, panel.finals[label]
    builder.start_row(panel, group=label, runs=len(runs))
    if len(panel.first.objectives) > 1:
        builder.add_sample("hypervolume", pl.Series(final_values), 1)
    else:
        _add_scores(builder, panel, label)
    if len(final_values) > 1 and np.isfinite(final_values).all():
        mean, half_width = final_values.mean(), half_interval(final_values)
        low, high = mean - half_width, mean + half_width
        interval = f"{format_number(low, mean)} to {format_number(high, mean)}"
        builder.add_cell("95% interval", interval, {"interval low": low, "interval high": high})
    counts = {
        "stalled": (runs["stop_reason"] == "stalled").sum(),
        "no result": runs["objective"].null_count(),
    }
    for title, count in counts.items():
        if count:
            builder.add_cell(title, count, {title: count})


def _add_scores(builder: TableBuilder, panel: Panel, label: str) -> None:
    group = panel.groups[label]
    runs, about, sign = group.runs, group.about, group.objectives[0].sign
    signs = {"objective": sign, get_column_name(about.test): sign}
    if about.runtimes:
        signs = {panel.axis: -1}
    for column, title in get_score_labels(runs, group.objectives, about, group.settings).items():
        cell = format_column_summary(runs, column, about)
        if cell.startswith("≥"):
            builder.add_missing_sample(title, cell)
        else:
            builder.add_sample(title, runs[column], signs.get(column, 0), cell)
