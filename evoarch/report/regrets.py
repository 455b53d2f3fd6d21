"""The section with the true scores of the chosen architectures, for tabular benchmarks."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from evoarch.analysis.scores import format_axis_label, format_number
from evoarch.report import best_so_far
from evoarch.report.panels import Panel
from evoarch.report.sections import Section
from evoarch.report.table_builder import TableBuilder
from evoarch.storage.columns import get_column_name

TEXT = (
    "A run chooses the architecture with the best observed value. Its true value is the mean of "
    "all its recorded trainings, and its regret the gap from that to the optimum. Rank 1 is the "
    "best of the distinct architectures that keep the limits."
)
CAPTION = "The chosen architectures, without noise: mean ± standard deviation, and median ranks."


def build_section(panels: Sequence[Panel]) -> Section | None:
    builder = TableBuilder(panels)
    for panel in panels:
        labels = [label for label, x in panel.groups.items() if _has_values(x.runs, "true_rank")]
        for label in labels:
            _add_group_row(builder, panel, label)
        if labels:
            _add_optimum_row(builder, panel)
    if not builder:
        return None
    figures = best_so_far.build_figures(panels, "regret", plot_regret=True)
    return Section("Regret", TEXT, [builder.build_table("regret", CAPTION, printed=True), *figures])


def _has_values(runs: pl.DataFrame, column: str) -> bool:
    return column in runs and runs[column].count() > 0


def _format_true_title(panel: Panel) -> str:
    return f"true {format_axis_label(panel.first.objectives[0])}"


def _add_group_row(builder: TableBuilder, panel: Panel, label: str) -> None:
    runs, sign, test_metric = panel.groups[label].runs, panel.criterion.sign, panel.first.about.test

    def add_median_rank(title: str, column: str) -> None:
        median: Any = runs[column].median()
        builder.add_cell(title, f"{median:,.10g}", {title: median}, -median)

    builder.start_row(panel, group=label)
    builder.add_sample(_format_true_title(panel), runs["true_objective"], sign)
    regret: Any = runs["true_regret"].mean()
    builder.add_cell("regret", format_number(regret, digits=3), {"regret": regret}, -regret)
    add_median_rank("rank", "true_rank")
    percentage = 100 * (runs["true_rank"] == 1).sum() / len(runs)
    builder.add_cell("optimal (%)", f"{percentage:.0f}", {"optimal (%)": percentage}, percentage)
    if _has_values(runs, "held_out_rank"):
        builder.add_sample(test_metric, runs[get_column_name(test_metric)], sign)
        add_median_rank(f"rank by {test_metric}", "held_out_rank")


def _add_optimum_row(builder: TableBuilder, panel: Panel) -> None:
    if (optimum := panel.get_optimum("objective")) is None:
        return
    test_metric = panel.first.about.test
    builder.start_row(panel, group="optimum")
    for title, value in (
        (_format_true_title(panel), optimum),
        (test_metric, panel.get_optimum(get_column_name(test_metric))),
    ):
        if value is not None:
            builder.add_cell(title, format_number(value), {f"{title} mean": value})
