"""Queries of a benchmark's table, outside any search."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from evoarch.config.settings import build_problem
from evoarch.errors import UserError, unknown
from evoarch.ground_truth import compute_ranks
from evoarch.problem import Problem

if TYPE_CHECKING:
    import polars as pl

ARCHITECTURE_PREFIX = "architecture_"
"""Marks the columns whose values are pooled over all equivalent cells."""


def benchmark(name: Any, **options: Any) -> "Benchmark":
    """Open the table of a benchmark for queries.

    Args:
        name: The problem's name, such as "nasbench201".
        **options: The problem's options, such as `dataset`, and optionally `plugins`.

    Raises:
        UserError: If the name or an option is unknown, or the problem has no table.
    """
    plugins = options.pop("plugins", None)
    return Benchmark(build_problem({"problem": {"name": name, **options}, "plugins": plugins}))


class Benchmark:
    """The table of a benchmark. `evoarch.benchmark` creates it.

    Its methods identify a cell by its official string, index or hash, by `matrix, ops`, by its
    design as a dict or as keywords, or by a record that `query` returned.

    Attributes:
        about: The benchmark's title and data source.
        trainings: A Polars frame with one row for each recorded training.
    """

    def __init__(self, problem: Problem) -> None:
        import polars as pl

        self._problem = problem
        self.about = problem.about
        if (records := problem.records()) is None:
            architectures = problem.architectures()
            if architectures is None or not (values := problem.true_values(architectures)):
                raise UserError(f"{self.about.title or 'This problem'} has no table to look up.")
            values |= problem.held_out_metrics(architectures)
            cells = problem.space.text(architectures)
            records = pl.DataFrame({"cell": cells, **values}, nan_to_null=True)
        self.trainings = records
        self._row_indices: dict[str, dict[Any, int]] = {}
        self._scores_and_sorted: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}

    def __repr__(self) -> str:
        return f"{self.about.title}: {len(self.table):,} cells. Data: {self.about.source}"

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A Polars frame with one row for each cell.

        It has the means of the cell's trainings, the `architecture_*` columns that a search sees,
        which pool all equivalent cells, and the cell's `rank`.
        """
        import polars as pl

        problem, float_columns = self._problem, pl.selectors.float()
        means = self.trainings.group_by("cell", maintain_order=True).agg(
            float_columns.mean(), (~float_columns - pl.selectors.by_name("cell")).first()
        )
        genotypes = problem.space.parse(means["cell"].to_list())
        pooled = problem.true_values(genotypes) | problem.held_out_metrics(genotypes)
        pooled |= problem.space.descriptors(genotypes)
        table = means.with_columns(
            pl.Series(ARCHITECTURE_PREFIX + name, values, nan_to_null=True)
            for name, values in pooled.items()
        )
        if self.about.incomplete:
            return table
        scores = self._get_signed_scores(table, None)
        ranks = compute_ranks(np.sort(scores[~np.isnan(scores)]), scores)
        return table.with_columns(rank=pl.Series(ranks, nan_to_null=True).cast(pl.Int64))

    def query(self, *cell: Any, **design: Any) -> dict[str, Any]:
        """Look up a cell.

        Args:
            *cell: The cell, in any form that the class accepts.
            **design: The cell's design, instead of `cell`.

        Returns:
            Its row of `table`, with its rows of `trainings` under the key "trainings".

        Raises:
            UserError: If the cell is not in the benchmark.
        """
        return self._build_record(self._find_row(cell, design))

    def rank(self, *cell: Any, by: str | None = None, **design: Any) -> int:
        """Rank a cell among all cells.

        Args:
            *cell: The cell, in any form that the class accepts.
            by: The column of `table` to compare. The default is the mean test accuracy.
            **design: The cell's design, instead of `cell`.

        Returns:
            1 plus the number of better cells.

        Raises:
            UserError: If the cell or the column is unknown, or the cell has no value in it.
        """
        if by not in self._scores_and_sorted:
            scores = self._get_signed_scores(self.table, by)
            self._scores_and_sorted[by] = scores, np.sort(scores[~np.isnan(scores)])
        scores, sorted_scores = self._scores_and_sorted[by]
        score = scores[[self._find_row(cell, design)]]
        if np.isnan(score):
            raise UserError("That cell has no recorded value.")
        return int(compute_ranks(sorted_scores, score)[0])

    @property
    def optimum(self) -> dict[str, Any]:
        """The record of the cell of rank 1."""
        return self.best()

    def best(self, by: str | None = None) -> dict[str, Any]:
        """Return the record of the best cell, as `query` does.

        Args:
            by: The column of `table` to compare. The default is the mean test accuracy.

        Raises:
            UserError: If the column is unknown.
        """
        return self._build_record(int(np.nanargmax(self._get_signed_scores(self.table, by))))

    def _build_record(self, row: int) -> dict[str, Any]:
        trainings = [self.trainings.row(index, named=True) for index in self._training_rows[row]]
        for training in trainings:
            del training["cell"]
        return self.table.row(row, named=True) | {"trainings": trainings}

    @cached_property
    def _training_rows(self) -> "pl.Series":
        """For each row of `table`, the indices of its rows in `trainings`."""
        indexed = self.trainings.select("cell").with_row_index()
        return indexed.group_by("cell", maintain_order=True).agg("index")["index"]

    def _find_row_by_value(self, column: str, value: Any) -> int | None:
        if column not in self._row_indices and column in self.table:
            values = self.table[column].to_list()
            self._row_indices[column] = {entry: row for row, entry in enumerate(values)}
        return self._row_indices.get(column, {}).get(value)

    def _get_signed_scores(self, table: "pl.DataFrame", by: str | None) -> np.ndarray:
        """Return a column so that larger is better. Columns other than scores are minimized."""
        objective, about = self._problem.objectives[0], self.about
        default_name = about.test or objective.name
        name = by or default_name
        if name not in table.columns and about.incomplete:
            raise UserError(" ".join(about.notes))
        if name not in table.columns or not table[name].dtype.is_numeric():
            numeric_names = (column.name for column in table if column.dtype.is_numeric())
            raise unknown("column", name, numeric_names)
        metric = name.removeprefix(ARCHITECTURE_PREFIX)
        is_score = metric == objective.name or metric.endswith(default_name)
        return (objective.sign if is_score else -1) * table[name].to_numpy().astype(float)

    def _find_row(self, cell: tuple[Any, ...], design: dict[str, Any]) -> int:
        space = self._problem.space
        if len(cell) == 1 and isinstance(cell[0], dict) and "cell" in cell[0]:  # a record
            cell = (cell[0]["cell"],)
        identifier = cell[0] if len(cell) == 1 else None
        is_name = isinstance(identifier, str | int | np.integer)
        if is_name:
            name = cell[0].strip() if isinstance(identifier, str) else int(cell[0])
            for column in ("cell", "hash") if isinstance(name, str) else ("index",):
                if (row := self._find_row_by_value(column, name)) is not None:
                    return row
        try:
            if is_name:
                design = space.design(space.parse([str(identifier).strip()])[0])
            elif isinstance(identifier, dict):
                design = identifier
            else:
                design = dict(zip(("matrix", "ops"), cell, strict=False)) | design
            text = self._problem.cell_text(design)
            if (row := self._find_row_by_value("cell", text)) is None:
                key = space.keys(space.parse([text]))[0]
                row = int(np.flatnonzero(self._architecture_keys == key)[0])
        except (UserError, LookupError, TypeError, ValueError) as error:
            arguments = ", ".join(map(repr, cell or [design]))
            raise UserError(f"{arguments} is no cell of {self.about.title}: {error}") from None
        return row

    @cached_property
    def _architecture_keys(self) -> np.ndarray:
        space = self._problem.space
        return space.keys(space.parse(self.table["cell"].to_list()))
