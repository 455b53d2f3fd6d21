"""The section with the best results at several budgets."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evoarch.analysis.scores import format_number
from evoarch.report.panels import Panel, get_budget
from evoarch.report.sections import Section
from evoarch.report.table_builder import TableBuilder

DEFAULT_FRACTIONS = (0.25, 0.5, 1)
CAPTION = (
    "The mean of the best so far. A cell is empty beyond a group's budget, or until each of its "
    "runs has a result."
)


def build_section(panels: Sequence[Panel]) -> Section | None:
    builder = TableBuilder(panels)
    for panel in (panel for panel in panels if panel.is_search and panel.progressions):
        max_budget = max(
            get_budget(panel.groups[label], panel.axis) or progression.totals.max()
            for label, progression in panel.progressions.items()
        )
        budgets = {f"{budget:,.10g}": budget for budget in sorted(panel.options.at)}
        budgets = budgets or {f"{x:.0%}": x * max_budget for x in DEFAULT_FRACTIONS}
        for label in panel.progressions:
            builder.start_row(panel, group=label, budget=f"{max_budget:,.10g} {panel.axis_unit}")
            _add_group_cells(builder, panel, label, budgets)
    if not builder:
        return None
    return Section("At several budgets", "", [builder.build_table("budgets", CAPTION)])


def _add_group_cells(
    builder: TableBuilder, panel: Panel, label: str, budgets: dict[str, float]
) -> None:
    progression, objective = panel.progressions[label], panel.first.objectives[0]
    group_budget = get_budget(panel.groups[label], panel.axis) or np.inf
    column_titles = {"objective": objective.name, "true_regret": "regret"}
    columns = list(progression.values)
    if "true_regret" in columns:  # the regret replaces the observed objective
        columns = ["true_regret", *columns[1:-1]]
    for column in columns:
        values = progression.get_values_at(np.array(list(budgets.values())), column)
        sign, digits = (-1, 3) if column == "true_regret" else (objective.sign, 4)
        for (budget_label, budget), sample in zip(budgets.items(), values.T, strict=True):
            title = f"{column_titles.get(column, column)} at {budget_label}"
            if budget > group_budget or np.isnan(sample).any():
                builder.add_missing_sample(title)
            else:
                cell = format_number(sample.mean(), digits=digits)
                builder.add_sample(title, pl.Series(sample), sign, cell)
