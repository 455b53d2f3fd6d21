"""Builds a table row by row, with formatted cells and their unformatted numbers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import polars as pl

from evoarch.analysis.scores import spread
from evoarch.report.panels import Panel, build_row, get_data_label
from evoarch.report.sections import Table


class TableBuilder:
    def __init__(self, panels: Sequence[Panel]) -> None:
        self._panels = panels
        self._row_panels: list[Panel] = []
        self._cell_rows: list[dict[str, Any]] = []
        self._number_rows: list[dict[str, Any]] = []
        self._scores: dict[tuple[Panel, str], dict[int, float]] = defaultdict(dict)

    def __len__(self) -> int:
        return len(self._cell_rows)

    def start_row(self, panel: Panel, **cells: Any) -> None:
        self._row_panels.append(panel)
        self._cell_rows.append(build_row(self._panels, panel, **cells))
        self._number_rows.append(dict(self._cell_rows[-1]))

    def add_cell(self, title: str, cell: Any, numbers: dict[str, Any], score: Any = None) -> None:
        """Add a cell to the current row. The highest `score` of a panel's column is set in bold."""
        self._cell_rows[-1][title] = cell
        self._number_rows[-1] |= numbers
        if score is not None and score == score:
            self._scores[self._row_panels[-1], title][len(self) - 1] = score

    def add_sample(self, title: str, values: pl.Series, sign: int = 0, cell: str = "") -> None:
        """Add a mean ± standard deviation. `sign` is 1 if more is better, -1 if less is, or 0."""
        floats = values.cast(pl.Float64)
        mean: Any = floats.mean()
        score = sign * mean if sign and mean is not None and not values.has_nulls() else None
        numbers = {f"{title} mean": mean, f"{title} sd": floats.std()}
        self.add_cell(title, cell or spread(values), numbers, score)

    def add_missing_sample(self, title: str, cell: str | None = None) -> None:
        self.add_cell(title, cell, {f"{title} mean": None, f"{title} sd": None})

    def build_table(self, name: str, caption: str, printed: bool = False) -> Table:
        cells = pl.DataFrame(self._cell_rows, infer_schema_length=None)
        numbers = pl.DataFrame(self._number_rows, infer_schema_length=None)
        bold = {
            (row, title)
            for (_, title), scores in self._scores.items()
            if len(set(scores.values())) > 1
            for row, score in scores.items()
            if score == max(scores.values())
        }
        return Table(name, caption, cells, printed, numbers, bold, get_data_label(self._row_panels))
