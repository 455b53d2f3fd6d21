"""Maps a gene's values to positions on a linear, logarithmic or categorical axis."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from evoarch.arrays import Floats, Rng

MAX_DISCRETE_VALUES = 10
"""A numeric gene with more distinct values than this is treated as continuous."""


class GeneAxis:
    """The axis of one column of values.

    Attributes:
        categories: The labels of a categorical axis. Empty for a numeric one.
        positions: Each row's number or category index, or NaN where the gene is inactive.
    """

    def __init__(self, column: pl.Series, declaration: Mapping[str, Any] | None = None) -> None:
        declaration = declaration or {}
        self.name = column.name
        column = column.alias("")  # Polars reads a name such as `^a$` as a pattern
        active_values = column.drop_nulls()
        self.is_numeric = column.dtype.is_numeric() and bool(active_values.is_finite().all())
        self.is_integer = column.dtype.is_integer()
        self.is_log = False
        self.categories: list[str] = []
        if self.is_numeric:
            self.positions = column.cast(pl.Float64).to_numpy()
            numbers = active_values.to_numpy()
            if len(numbers) and numbers.min() > 0:
                self.is_log = declaration.get("log", _has_log_distribution(numbers))
        else:
            texts = column.cast(pl.String)
            order = {str(value): index for index, value in enumerate(declaration.get("values", ()))}
            self.categories = sorted(
                texts.drop_nulls().unique(), key=lambda text: (order.get(text, len(order)), text)
            )
            indices = {text: index for index, text in enumerate(self.categories)}
            self.positions = np.array([indices.get(text, np.nan) for text in texts], float)
        self.distinct_positions = np.unique(self.positions[~np.isnan(self.positions)])

    @property
    def is_continuous(self) -> bool:
        return self.is_numeric and len(self.distinct_positions) > MAX_DISCRETE_VALUES

    def normalize_positions(self, positions: Floats) -> Floats:
        """Scale positions so that the observed range runs from 0 to 1."""
        transform = np.log if self.is_log else np.asarray
        low, high = transform(self.distinct_positions[[0, -1]])
        if low == high:
            return np.where(np.isnan(positions), np.nan, 0.5)
        return (transform(positions) - low) / (high - low)

    def sample_normalized(self, count: int, rng: Rng) -> Floats:
        """Sample normalized positions uniformly from the observed range or values."""
        if self.is_continuous:
            return rng.random(count)
        return rng.choice(self.normalize_positions(self.distinct_positions), count)


def _has_log_distribution(values: Floats) -> bool:
    """Guess the scale of a gene that declares none, such as a list of learning rates."""
    low, median, high = np.quantile(np.unique(values), [0, 0.5, 1])
    return bool(high > 8 * low and median < low + 0.35 * (high - low))


def parse_declarations(space_text: object) -> dict[str, dict[str, Any]]:
    """Parse the `repr` of a `DeclaredSpace`, which is what `job.json` stores of it.

    Returns:
        Each gene's options, such as `log` or `values`, by its column name in the table of trials.
        Empty for any other kind of space.
    """
    try:
        genes = {name: gene[1] for name, gene in ast.literal_eval(str(space_text)).items()}
    except (ValueError, SyntaxError, AttributeError, LookupError, TypeError):
        return {}
    # A `OneOf` names its genes `head.BRANCH.gene` in the space, and `head.gene` in a design.
    selectors = sorted((name for name in genes if name.endswith(".type")), key=len, reverse=True)
    declarations = {}
    for name, options in genes.items():
        for selector in selectors:
            prefix = selector.removesuffix("type")
            for branch in genes[selector].get("values", ()):
                if name.startswith(branch_prefix := f"{prefix}{branch}."):
                    name = prefix + name.removeprefix(branch_prefix)
                    break
        declarations[name] = options
    return declarations
