"""Arranges the plots of several panels in figures with two columns."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from evoarch.analysis.plots.style import FIGURE_WIDTH, legend
from evoarch.report.panels import Panel, get_data_label
from evoarch.report.sections import Figure

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

MAX_PLOTS_PER_FIGURE, MAX_PLOTTED_PANELS = 6, 18

T = TypeVar("T")


def build_grid_figures(
    name: str,
    caption: str,
    items: Sequence[T],
    plot_item: "Callable[[Axes, T], None]",
    get_panels: Callable[[T], Iterable[Panel]],
) -> list[Figure]:
    """Build as many figures as it takes to give each item a plot.

    Args:
        name: The name of the first figure. The others get a number after it.
        caption: The caption of every figure.
        items: What is plotted.
        plot_item: Draws one item.
        get_panels: Returns the panels whose data an item shows, for the data label.
    """

    def draw_grid(batch: Sequence[T], figure: "matplotlib.figure.Figure") -> None:
        for axes, item in zip(create_grid(figure, len(batch)), batch, strict=True):
            plot_item(axes, item)
        legend(figure)

    figures = []
    for number, start in enumerate(range(0, len(items), MAX_PLOTS_PER_FIGURE), 1):
        batch = items[start : start + MAX_PLOTS_PER_FIGURE]
        height = 1.5 + 2.3 * count_grid_rows(len(batch)) - 0.5 * (len(batch) > 2)
        figures.append(
            Figure(
                name if number == 1 else f"{name}_{number}",
                caption,
                functools.partial(draw_grid, batch),
                (FIGURE_WIDTH, height),
                get_data_label(panel for item in batch for panel in get_panels(item)),
            )
        )
    return figures


def count_grid_rows(plot_count: int) -> int:
    return -(-plot_count // 2)


def create_grid(figure: "matplotlib.figure.Figure", plot_count: int) -> list["Axes"]:
    shape = count_grid_rows(plot_count), min(plot_count, 2)
    return [figure.add_subplot(*shape, index + 1) for index in range(plot_count)]


def describe_omissions(panels: Sequence[Panel]) -> str:
    """Return the sentences of a caption that name the problems and groups that are not plotted."""
    text = ""
    if len(panels) > MAX_PLOTTED_PANELS:
        text += f" The first {MAX_PLOTTED_PANELS} of {len(panels)} problems are shown."
    if any(len(x.plotted_labels) < len(x.groups) for x in panels[:MAX_PLOTTED_PANELS]):
        text += " Only the baseline and the best groups are drawn."
    return text
