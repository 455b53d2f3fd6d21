"""The parallel coordinates plot: a vertical axis for each gene, and a line for each trial."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.plots.scatter import require_values
from evoarch.analysis.plots.style import COLORS, FIGURE_WIDTH, Plot
from evoarch.analysis.plots.ticks import compute_ticks, format_tick
from evoarch.analysis.scores import to_single_line, truncate_text
from evoarch.analysis.trial_data import TrialData
from evoarch.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GENES, MAX_TICKS, MAX_LABEL_LENGTH = 12, 6, 18
MAX_LINES, BEST_LINES = 400, 40
INACTIVE_POSITION = -0.1
COLOR_SCALE = ("#d5cbb0", "#6baed6", "#2171b5", "#00103c")
"""From the worst trial to the best."""


class Dimension(NamedTuple):
    """One vertical axis. Positions run from 0 to 1, or are `INACTIVE_POSITION`."""

    label: str
    positions: Floats
    ticks: list[tuple[float, str]]


def build_parallel_coordinates_plot(data: TrialData) -> Plot:
    require_values(data)

    def draw_lines(figure: "Figure") -> None:
        from matplotlib.collections import LineCollection
        from matplotlib.colors import LinearSegmentedColormap

        axes, dimensions, rows = figure.add_subplot(), build_dimensions(data), select_lines(data)
        heights = np.column_stack([dimension.positions for dimension in dimensions])[rows]
        offsets = np.arange(len(dimensions))
        colormap = LinearSegmentedColormap.from_list("rank", COLOR_SCALE)
        lines = LineCollection(
            [np.column_stack([offsets, row]) for row in heights],
            colors=colormap(compute_shades(len(rows))),
            linewidths=0.9 if len(heights) < 100 else 0.3,
            rasterized=len(heights) > 100,
        )
        axes.add_collection(lines)
        if data.best_index is not None:
            axes.plot(offsets, heights[-1], color=COLORS[1], linewidth=1.6)
        background = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.6}
        for offset, dimension in enumerate(dimensions):
            axes.axvline(offset, color="#444444", linewidth=0.6)
            for position, text in dimension.ticks:
                axes.text(offset - 0.04, position, text, size=6.5, ha="right", bbox=background)
        axes.set_xticks(offsets, [x.label for x in dimensions], rotation=30, ha="right")
        axes.set(xlim=(-0.5, len(dimensions) - 0.8), yticks=[])
        axes.spines[:].set_visible(False)

    caption = "Each line is a trial, and better ones are darker."
    if (trial_count := np.count_nonzero(~np.isnan(data.values))) > MAX_LINES:
        caption += f" The lines are the best {BEST_LINES} and a sample of all {trial_count:,}."
    if data.is_estimated.any():
        caption += " A trial that ended early has its estimated final value."
    if len(data.gene_axes) > MAX_GENES:
        caption += f" {MAX_GENES} of {len(data.gene_axes)} genes are shown."
    return Plot(caption, draw_lines, (FIGURE_WIDTH, 3.6))


def select_lines(data: TrialData) -> Ints:
    """Select the rows to draw, from worst to best, so that the best is on top.

    More than `MAX_LINES` would fill the plot. Then the best rows and an even sample are kept.
    """
    rows = np.flatnonzero(~np.isnan(data.values))
    is_infeasible = ~data.get_column("feasible", pl.Boolean).fill_null(True).to_numpy()[rows]
    fitness = data.objective.sign * data.values[rows]
    rows = rows[np.lexsort((fitness, ~is_infeasible, rows == data.best_index))]
    if len(rows) <= MAX_LINES:
        return rows
    sample = np.linspace(0, len(rows) - BEST_LINES - 1, MAX_LINES - BEST_LINES).astype(int)
    return np.append(rows[sample], rows[-BEST_LINES:])


def compute_shades(line_count: int) -> Floats:
    """Return positions on the `COLOR_SCALE`. Among many lines, only the best few are dark."""
    return np.linspace(0, 1, line_count + 1)[1:] ** np.log10(max(line_count, 10))


def build_dimensions(data: TrialData) -> list[Dimension]:
    """Build the axes of the genes, of further objectives and of the first objective."""
    selected = data.select_gene_axes(MAX_GENES)
    axes = [axis for axis in data.gene_axes if axis in selected]
    columns = pareto.get_objective_columns(data.objectives)
    for objective, column in zip(data.objectives[1:], columns[1:], strict=True):
        if data.rows[column].count():
            axes.append(GeneAxis(data.rows[column].alias(objective.name)))
    has_line = ~np.isnan(data.values)
    dimensions = [_build_dimension(axis, has_line) for axis in axes]
    values = pl.Series(data.objective.name, data.clipped_values, nan_to_null=True)
    dimensions.append(last := _build_dimension(GeneAxis(values, {"log": False}), has_line))
    if data.is_clipped.any():
        edge, sign = (0, "<") if data.objective.sign > 0 else (1, ">")
        value = float(f"{data.clipped_values[data.is_clipped][0]:.3g}")
        last.ticks[:] = [tick for tick in last.ticks if abs(tick[0] - edge) > 0.06]
        last.ticks.append((edge, f"{sign} {format_tick(value)}"))
    return dimensions


def _build_dimension(axis: GeneAxis, has_line: np.ndarray) -> Dimension:
    tick_positions, tick_labels = compute_ticks(axis, MAX_TICKS)
    ticks = list(zip(axis.normalize_positions(tick_positions).tolist(), tick_labels, strict=True))
    positions = axis.normalize_positions(axis.positions)
    if np.isnan(positions[has_line]).any():
        ticks.append((INACTIVE_POSITION, "n/a"))
    label = truncate_text(to_single_line(axis.name), MAX_LABEL_LENGTH)
    return Dimension(label, np.nan_to_num(positions, nan=INACTIVE_POSITION), ticks)
