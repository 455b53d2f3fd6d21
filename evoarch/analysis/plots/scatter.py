"""Plots of the objective against the evaluation number, the genes and a second objective."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.plots.style import COLORS, FIGURE_WIDTH, STATUS_COLORS, Plot, legend
from evoarch.analysis.plots.ticks import compute_ticks
from evoarch.analysis.scores import format_axis_label, to_single_line, truncate_text
from evoarch.analysis.trial_data import TrialData
from evoarch.arrays import Floats
from evoarch.errors import UserError
from evoarch.storage.columns import get_column_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_GENE_PLOTS, MAX_GENE_COLUMNS, MAX_IMPORTANCE_BARS = 12, 4, 20
MAX_LARGE_MARKERS = 300
CATEGORY_JITTER = 0.2


def build_history_plot(data: TrialData) -> Plot:
    require_values(data)

    def draw_history(figure: "Figure") -> None:
        axes, evaluations = figure.add_subplot(), data.rows["evaluation"].to_numpy()
        _scatter_trials(axes, data, evaluations)
        steps, values = data.compute_best_so_far()
        if len(steps):
            points = np.append(steps, np.nanmax(evaluations)), np.append(values, values[-1])
            axes.step(*points, where="post", color=COLORS[1], linewidth=1.2, label="best so far")
        axes.set(xlabel="evaluation", ylabel=format_axis_label(data.objective))
        axes.locator_params(axis="x", integer=True)
        legend(figure)

    return Plot(f"Each trial in the order of completion.{describe_markers(data)}", draw_history)


def build_gene_plot(data: TrialData) -> Plot:
    require_values(data)
    if not (gene_axes := data.select_gene_axes(MAX_GENE_PLOTS)):
        raise UserError("There is no gene to plot: all trials have the same design.")
    row_count = -(-len(gene_axes) // MAX_GENE_COLUMNS)
    column_count = -(-len(gene_axes) // row_count)

    def draw_genes(figure: "Figure") -> None:
        for index, gene_axis in enumerate(gene_axes):
            first_axes = figure.axes[0] if index else None
            axes = figure.add_subplot(row_count, column_count, index + 1, sharey=first_axes)
            _plot_gene(axes, data, gene_axis)
            if index % column_count == 0:
                axes.set_ylabel(format_axis_label(data.objective))
        legend(figure)

    genes = "each gene"
    if len(gene_axes) < len(data.gene_axes):
        genes = f"{len(gene_axes)} of {len(data.gene_axes)} genes"
    caption = f"The trials against {genes}.{describe_markers(data)}"
    return Plot(caption, draw_genes, (max(FIGURE_WIDTH, 2.4 * column_count), 0.7 + 1.9 * row_count))


def build_importance_plot(data: TrialData) -> Plot:
    if isinstance(data.importances, UserError):
        raise data.importances
    names, fractions = zip(*list(data.importances.items())[:MAX_IMPORTANCE_BARS], strict=True)

    def draw_importances(figure: "Figure") -> None:
        axes = figure.add_subplot()
        bars = axes.barh(range(len(names)), 100 * np.array(fractions), color=COLORS[0])
        axes.bar_label(bars, fmt="{:.0f}%", padding=3)
        axes.set_yticks(range(len(names)), [truncate_text(to_single_line(x), 40) for x in names])
        axes.set(xlabel="importance (%)", ylim=(len(names) - 0.4, -0.6))
        axes.margins(x=0.08)
        axes.grid(axis="y", visible=False)

    caption = (
        f"How much of the variation in {data.objective.name} is due to each gene, over the ranges "
        f"that were tried. From {np.count_nonzero(~np.isnan(data.values)):,} trials."
    )
    return Plot(caption, draw_importances, (FIGURE_WIDTH, 0.7 + 0.22 * len(names)))


def build_front_plot(data: TrialData) -> Plot:
    if len(data.objectives) < 2:
        raise UserError(f"A Pareto front requires two objectives, not only {data.objective.name}.")
    require_values(data)
    second = data.objectives[1]

    def draw_front(figure: "Figure") -> None:
        axes = figure.add_subplot()
        positions = data.rows[get_column_name(second.name)].cast(pl.Float64).to_numpy()
        _scatter_trials(axes, data, positions, mark_best=False)
        points = positions[data.front_indices], data.clipped_values[data.front_indices]
        linestyle = "-" if len(data.objectives) == 2 else "none"
        style: dict[str, Any] = {"marker": "D", "linestyle": linestyle, "color": COLORS[1]}
        axes.step(*points, where="pre", label="Pareto front", **style)
        axes.set(xlabel=format_axis_label(second), ylabel=format_axis_label(data.objective))
        legend(figure)

    return Plot(f"The trials in the first two objectives.{describe_markers(data)}", draw_front)


def require_values(data: TrialData) -> None:
    if np.isnan(data.values).all():
        raise UserError(f"There is nothing to plot: no stored trial has a {data.objective.name}.")


def describe_markers(data: TrialData) -> str:
    """Return the sentences of a caption that explain hollow and triangular markers."""
    text = ""
    if data.is_estimated.any():
        text += " A hollow marker is a trial that ended early, at its estimated final value."
    if data.is_clipped.any():
        text += " A triangle is a value beyond the plotted range."
    return text


def _plot_gene(axes: "Axes", data: TrialData, gene_axis: GeneAxis) -> None:
    positions = gene_axis.positions
    if gene_axis.is_log:
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    elif not gene_axis.is_numeric:
        rng = np.random.default_rng(0)
        positions = positions + rng.uniform(-CATEGORY_JITTER, CATEGORY_JITTER, len(positions))
    _scatter_trials(axes, data, positions)
    ticks, labels = compute_ticks(gene_axis, max_count=4)
    is_crowded = not gene_axis.is_numeric and sum(map(len, labels)) > 20
    style: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
    axes.set_xticks(ticks, labels, **style)
    axes.set_xlabel(textwrap.fill(gene_axis.name, 26, max_lines=2, placeholder="…"))


def _scatter_trials(
    axes: "Axes", data: TrialData, positions: Floats, mark_best: bool = True
) -> None:
    is_dense = len(positions) > MAX_LARGE_MARKERS
    clipped_marker = "v" if data.objective.sign > 0 else "^"
    has_point = ~np.isnan(positions) & ~np.isnan(data.values)
    for status, color in STATUS_COLORS.items():
        for is_clipped in (False, True):
            rows = has_point & (data.statuses == status) & (data.is_clipped == is_clipped)
            if rows.any():
                axes.plot(
                    positions[rows],
                    data.clipped_values[rows],
                    clipped_marker if is_clipped else "o",
                    color=color,
                    markerfacecolor="none" if data.is_estimated[rows].all() else color,
                    markersize=(1.5 if is_dense else 4) + 1.5 * is_clipped,
                    markeredgewidth=0.3 if is_dense else 0.8,
                    label=f"{status}, off the scale" if is_clipped else status,
                    rasterized=is_dense,
                )
    if mark_best and (best := data.best_index) is not None:
        point = positions[best], data.clipped_values[best]
        axes.plot(*point, "*", color=COLORS[1], markersize=10, label="best", zorder=3)
