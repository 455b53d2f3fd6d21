"""The colors, line styles, ticks and legend that all figures share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

FIGURE_WIDTH = 6.5
"""In inches."""

COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888"),
    *("#882255", "#999933", "#332288", "#44aa99", "#663300"),
)
"""Okabe and Ito's palette for color-blind readers, and five darker colors."""

STATUS_COLORS = {
    "stopped": "#8c8c8c",
    "low fidelity": COLORS[2],
    "paused": COLORS[4],
    "running": COLORS[5],
    "failed": COLORS[1],
    "infeasible": COLORS[3],
    "complete": COLORS[0],
}
"""In drawing order, so that complete trials are on top."""

DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (4, 1, 1, 1, 1, 1)))
MARKERS = "osDvPX*"
MAX_LEGEND_COLUMNS, LEGEND_WIDTH_CHARACTERS, LEGEND_HANDLE_CHARACTERS = 4, 105, 8

RC_PARAMS: Any = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "grid.color": "#e5e5e5",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    # Users' text must not be typeset, whatever their matplotlibrc says.
    "axes.formatter.use_mathtext": False,
    "text.parse_math": False,
    "text.usetex": False,
}


class Plot(NamedTuple):
    """A figure that has not been drawn yet, with its size in inches."""

    caption: str
    draw: "Callable[[Figure], None]"
    size: tuple[float, float] = (FIGURE_WIDTH, 3.4)


def line_style(index: int, marker: bool = False) -> dict[str, Any]:
    """Return the style of a line. Lines differ in color and dashes, for grayscale prints.

    Args:
        index: The line's number.
        marker: Whether to include a marker.

    Returns:
        Keyword arguments for Matplotlib's `plot`.
    """
    style = {"color": COLORS[index % len(COLORS)], "linestyle": DASHES[index % len(DASHES)]}
    return style | ({"marker": MARKERS[index % len(MARKERS)]} if marker else {})


def legend(figure: "Figure") -> None:
    """Add one legend below all axes, with each label once.

    Args:
        figure: A figure whose lines have labels.
    """
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        entry_width = max(map(len, handles)) + LEGEND_HANDLE_CHARACTERS
        column_count = max(min(LEGEND_WIDTH_CHARACTERS // entry_width, MAX_LEGEND_COLUMNS), 1)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=column_count)


def plain_log_ticks(axis: "Axis") -> None:
    """Label a logarithmic axis with decimal numbers, at 1, 2 and 5 if its range is short.

    Args:
        axis: An axis whose limits are final.
    """
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def set_compact_ticks(axis: "Axis") -> None:
    """Use few ticks, and write 200k for 200,000, so that the labels fit a narrow plot."""
    from matplotlib import ticker

    axis.set_major_locator(ticker.MaxNLocator(5, steps=(1, 2, 2.5, 5, 10)))
    if max(map(abs, axis.get_view_interval())) >= 10_000:
        axis.set_major_formatter(ticker.EngFormatter(sep=""))
