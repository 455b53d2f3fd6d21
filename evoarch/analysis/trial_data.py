"""The trials of a search in the form that plots, importances and the report use."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.estimates import estimate_final_values
from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.trials import build_gene_columns
from evoarch.arrays import Floats, Ints, Mask
from evoarch.errors import UserError
from evoarch.problem import Objective

CLIPPING_FACTOR = 3
"""Plots clip a value that is this many times further from the best than three in four are."""


@dataclasses.dataclass(frozen=True)
class TrialData:
    """One row for each known result and each trial. Every array has that length and order."""

    objectives: tuple[Objective, ...]
    rows: pl.DataFrame
    curves: pl.DataFrame
    parse_genes: Callable[[str], dict[str, Any]]
    declarations: Mapping[str, Mapping[str, Any]]
    has_all_trials: bool
    """False if the `history` setting has discarded some trials."""

    @property
    def objective(self) -> Objective:
        return self.objectives[0]

    @cached_property
    def genes(self) -> pl.DataFrame:
        return build_gene_columns(map(self.parse_genes, self.rows["genotype"]))

    @cached_property
    def gene_axes(self) -> list[GeneAxis]:
        """The axes of the genes that have more than one value."""
        axes = (
            GeneAxis(gene, self.declarations.get(gene.name))
            for gene in self.genes
            if not gene.equals(self.rows["genotype"])  # a genotype that no space can parse
        )
        return [axis for axis in axes if len(axis.distinct_positions) > 1]

    @cached_property
    def values(self) -> Floats:
        """The first objective, or its estimate for a trial that ended early, or NaN."""
        return estimate_final_values(self.rows, self.curves, self.objective.sign)

    @cached_property
    def statuses(self) -> np.ndarray:
        """Each trial's state. A complete one may be `infeasible` or `low fidelity` instead."""
        state = self.get_column("state", pl.String).fill_null("complete")
        has_no_result = (state == "complete") & self.rows["objective"].is_null()
        is_partial = self.get_column("partial_objective", pl.Float64).is_not_null()
        is_infeasible = ~self.get_column("feasible", pl.Boolean).fill_null(True)
        status = (
            pl.when(has_no_result & is_partial)
            .then(pl.lit("low fidelity"))
            .when(has_no_result & self.has_all_trials)
            .then(pl.lit("failed"))
            .when((state == "complete") & is_infeasible)
            .then(pl.lit("infeasible"))
            .otherwise(state)
        )
        return pl.select(status).to_series().to_numpy()

    @cached_property
    def ranking(self) -> Ints:
        """The row indices from best to worst. Feasible, complete results come before all others."""
        losses = np.nan_to_num(-self.objective.sign * self.values, nan=np.inf)
        order = self.rows["evaluation"].to_numpy()
        return np.lexsort((order, losses, np.isnan(self.values), self.statuses != "complete"))

    @cached_property
    def best_index(self) -> int | None:
        if not len(self.rows):
            return None
        index = int(self.ranking[0])
        is_result = self.statuses[index] == "complete" and not np.isnan(self.values[index])
        return index if is_result else None

    @cached_property
    def front_indices(self) -> Ints:
        """The rows on the Pareto front, with the best first objective first."""
        rows = self.rows.with_columns(evaluation=pl.int_range(pl.len()))
        return pareto.compute_front(rows, self.objectives)["evaluation"].to_numpy()

    @cached_property
    def is_estimated(self) -> Mask:
        return self.rows["objective"].is_null().to_numpy() & ~np.isnan(self.values)

    @cached_property
    def clipped_values(self) -> Floats:
        """The `values`, with infinite and far worse ones moved to the edge of the plotted range.

        The range always includes the Pareto front.
        """
        sign = self.objective.sign
        fitness = sign * self.values
        finite = fitness[np.isfinite(fitness)]
        if not len(finite):
            return np.clip(self.values, -1, 1)
        # The range is measured from the best result, since infeasible trials may be far better.
        best = finite.max()
        if self.best_index is not None and np.isfinite(fitness[self.best_index]):
            best = fitness[self.best_index]
        gaps = best - finite[finite < best]
        max_gap = CLIPPING_FACTOR * np.quantile(gaps, 0.75, method="lower") if len(gaps) else 0
        front = fitness[self.front_indices]
        low = front[np.isfinite(front)].min(initial=finite[finite >= best - max_gap].min())
        if (fitness < low).any():
            low -= 0.08 * ((finite.max() - low) or abs(low) or 1)
        return sign * np.clip(fitness, low, finite.max())

    @cached_property
    def is_clipped(self) -> Mask:
        """Whether each trial is worse than its plotted value."""
        return self.objective.sign * self.values < self.objective.sign * self.clipped_values

    @cached_property
    def importances(self) -> dict[str, float] | UserError:
        """Each gene's importance, or the reason why there are none."""
        from evoarch.analysis.importance import compute_importances  # it imports SciPy

        if not self.has_all_trials:
            return UserError(
                "Importances require every trial, but this search stored only some. Run it with "
                "history=all."
            )
        try:
            return compute_importances(self.gene_axes, self.objective.sign * self.values)
        except UserError as error:
            return error

    def select_rows(self, indices: Ints) -> "TrialData":
        return dataclasses.replace(self, rows=self.rows[indices])

    def select_gene_axes(self, max_count: int) -> list[GeneAxis]:
        """Select the genes to plot, with the most important first if importances are known."""
        fractions = self.importances if isinstance(self.importances, dict) else {}
        return sorted(self.gene_axes, key=lambda axis: -fractions.get(axis.name, 0))[:max_count]

    def compute_best_so_far(self) -> tuple[Floats, Floats]:
        """Return the evaluation number and the value of each improvement."""
        is_result = (self.statuses == "complete") & ~np.isnan(self.values)
        evaluations = self.rows["evaluation"].to_numpy()[is_result]
        order = np.argsort(evaluations, kind="stable")
        fitness = self.objective.sign * self.clipped_values[is_result][order]
        improves = fitness > np.maximum.accumulate(np.append(-np.inf, fitness))[:-1]
        return evaluations[order][improves], self.objective.sign * fitness[improves]

    def get_column(self, name: str, dtype: type[pl.DataType]) -> pl.Series:
        """Return a column of `rows`, or nulls if there is none of that name and type."""
        if name in self.rows and self.rows[name].dtype == dtype:
            return self.rows[name]
        return pl.repeat(None, len(self.rows), dtype=dtype, eager=True).alias(name)
