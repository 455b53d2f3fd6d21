"""Ticks for the axis of a gene."""

import numpy as np

from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.scores import to_single_line, truncate_text
from evoarch.arrays import Floats

MAX_CATEGORY_TICKS, MAX_TICK_LENGTH = 12, 14


def compute_ticks(axis: GeneAxis, max_count: int) -> tuple[Floats, list[str]]:
    """Return positions within the observed range, and their labels."""
    from matplotlib import ticker

    positions = axis.distinct_positions
    low, high = positions[[0, -1]]
    if not axis.is_numeric:
        positions = positions[:: -(-len(positions) // MAX_CATEGORY_TICKS)]
        labels = [to_single_line(axis.categories[int(index)]) for index in positions]
        return positions, [truncate_text(label, MAX_TICK_LENGTH) for label in labels]
    if len(positions) > max_count:
        if axis.is_log and high > 10 * low:
            multiples = (1,) if high > 1000 * low else (1, 3)
            locator: ticker.Locator = ticker.LogLocator(subs=multiples, numticks=99)
        else:
            locator = ticker.MaxNLocator(max_count, steps=(1, 2, 5, 10), integer=axis.is_integer)
        candidates = np.asarray(locator.tick_values(low, high))
        positions = candidates[(candidates >= low) & (candidates <= high)]
        if axis.is_log and len(positions) > max_count:
            positions = _select_decades(positions, max_count)
    return positions, [format_tick(position) for position in positions]


def _select_decades(positions: Floats, max_count: int) -> Floats:
    exponents = np.log10(positions)
    decades = positions[np.isclose(exponents, exponents.round())]
    selected = decades if len(decades) > 1 else positions
    return selected[:: -(-len(selected) // max_count)]


def format_tick(value: float) -> str:
    return f"{value + 0.0:.5g}".replace("e+0", "e").replace("e-0", "e-")
