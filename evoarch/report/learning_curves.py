"""The section with the learning curves of each group's first run."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from evoarch.analysis.plots.learning_curves import CAPTION, plot_curves
from evoarch.analysis.trial_data import TrialData
from evoarch.report.layout import MAX_PLOTS_PER_FIGURE, build_grid_figures
from evoarch.report.panels import Panel, wrap_title
from evoarch.report.sections import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def build_section(panels: Sequence[Panel]) -> Section | None:
    plots = [
        (panel, label)
        for panel in panels
        if panel.is_search
        for label in panel.plotted_labels
        if "total_steps" in panel.groups[label].runs
        and panel.groups[label].settings["history"] == "all"
    ]

    def plot_group(axes: "Axes", plot: tuple[Panel, str]) -> None:
        panel, label = plot
        group = panel.groups[label]
        rows = group.history().filter(run=0).with_columns(state=pl.col("trial_state"))
        curves = group.curves().filter(run=0)
        plot_curves(axes, TrialData(group.objectives, rows, curves, json.loads, {}, True))
        axes.set_title(wrap_title(label if len(panels) == 1 else f"{panel.title}: {label}"))

    caption = f"Each group's first run. {CAPTION}"
    figures = build_grid_figures(
        "learning_curves", caption, plots[:MAX_PLOTS_PER_FIGURE], plot_group, lambda plot: plot[:1]
    )
    return Section("Learning curves", "", [*figures]) if figures else None
