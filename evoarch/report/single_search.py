"""The sections of the report of one search."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from evoarch.analysis.overview import build_display_table
from evoarch.analysis.plots.catalog import PLOT_BUILDERS
from evoarch.analysis.results import Result
from evoarch.analysis.scores import format_cell
from evoarch.analysis.trial_data import TrialData
from evoarch.arrays import Ints
from evoarch.errors import UserError
from evoarch.report import best_designs, best_so_far, budgets, fronts, targets
from evoarch.report.panels import Panel
from evoarch.report.sections import Figure, Section, Table

MAX_TRIALS, MIN_BEST_TRIALS = 20_000, 1000
MAX_FAILURE_CAUSES, MAX_CAUSE_LENGTH = 20, 120
EXCEPTION_LINE = re.compile(r"[\w.]*(Error|Exception|Exit)\b")
NUMBER = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z_\d])\d[\d.]*(e[-+]?\d+)?")


class InteractiveTable(Table):
    """A table that `explorer.html` finds by its name and replaces, if the browser runs scripts."""


class InteractiveFigure(Figure):
    """A figure that `explorer.html` may replace in the same way."""


@dataclass
class SingleSearch:
    """The only run in a report."""

    panel: Panel
    result: Result

    @classmethod
    def from_panels(cls, panels: Sequence[Panel]) -> Self | None:
        """Load the search, or return None if the report has several runs or a study."""
        group, *other_groups = (group for panel in panels for group in panel.groups.values())
        if other_groups or len(group.runs) > 1 or not panels[0].is_search:
            return None
        return cls(panels[0], Result.from_directory(group.directories[0]))

    @cached_property
    def all_trials(self) -> TrialData:
        return self.result.build_trial_data()

    @cached_property
    def data(self) -> TrialData:
        """The trials on the page: all, or the best ones and an even sample of the others."""
        data = self.all_trials
        if len(data.rows) <= MAX_TRIALS:
            return data
        sample = np.linspace(0, len(data.rows) - 1, MAX_TRIALS - MIN_BEST_TRIALS).astype(int)
        kept = [sample, data.ranking[:MIN_BEST_TRIALS], data.front_indices]
        return data.select_rows(np.unique(np.concatenate(kept)))

    @cached_property
    def table(self) -> pl.DataFrame:
        return build_display_table(self.data)

    @property
    def initial_order(self) -> Ints:
        """The rows of the table from best to worst, with the Pareto front first."""
        ranking = self.data.ranking
        return ranking[np.argsort(~np.isin(ranking, self.data.front_indices), kind="stable")]

    def build_sections(self) -> Iterator[Section | None]:
        """Yield the sections that follow the best design. Those for a comparison are on request."""
        panels, options = [self.panel], self.panel.options
        if diagrams := best_designs.build_figures(panels):
            yield Section("Best architecture", "", [*diagrams])
        if len(self.data.objectives) > 1 and self.data.best_index is not None:
            figures = self._build_figures("pareto_front")
            yield Section("Pareto front", "", [*figures, fronts.build_table(self.panel, 1)])
        if len(self.table):
            yield Section("Trials", self._describe_missing_trials(), [self._build_trial_table()])
        if self.data.gene_axes:
            yield self._build_figure_section("Parallel coordinates", "parallel_coordinates")
        yield self._build_figure_section("History", "history")
        yield self._build_gene_section()
        yield self._build_figure_section("Learning curves", "learning_curves")
        yield self._build_failure_section()
        yield self._build_figure_section("Timeline", "timeline")
        if options.axis:
            yield best_so_far.build_section(panels)
        if options.at:
            yield budgets.build_section(panels)
        if options.target is not None:
            yield targets.build_section(panels)

    def _build_figures(self, *names: str) -> list[Table | Figure]:
        figures: list[Table | Figure] = []
        for name in names:
            try:
                figures.append(InteractiveFigure(name, *PLOT_BUILDERS[name](self.data)))
            except UserError:  # the search has no data for this plot
                continue
        return figures

    def _build_figure_section(self, title: str, name: str) -> Section | None:
        figures = self._build_figures(name)
        return Section(title, "", figures) if figures else None

    def _describe_missing_trials(self) -> str:
        if not self.data.has_all_trials:
            return f"Not all trials were stored, since history={self.result.settings['history']}."
        if self.data is not self.all_trials:
            return (
                f"This page shows the best {MIN_BEST_TRIALS:,} of {len(self.all_trials.rows):,} "
                "trials, and an even sample of the others. evoarch.result(DIR).trials has all."
            )
        return ""

    def _build_trial_table(self) -> Table:
        numbers = self.table[self.initial_order]
        cells = [pl.Series(column.name, map(format_cell, column), pl.String) for column in numbers]
        return InteractiveTable(
            "trials", "The trials, best first.", pl.DataFrame(cells), numbers=numbers
        )

    def _build_gene_section(self) -> Section | None:
        if not (items := self._build_figures("importances", "genes")):
            return None
        if isinstance(importances := self.data.importances, UserError):
            return Section("Genes", str(importances), items)
        numbers = pl.DataFrame({"gene": list(importances), "share": importances.values()})
        cells = numbers.with_columns(share=pl.Series([f"{x:.0%}" for x in importances.values()]))
        table = Table("importances", "Each gene's importance.", cells, True, numbers)
        return Section("Genes", "", [items[0], table, *items[1:]])

    def _build_failure_section(self) -> Section | None:
        rows = self.all_trials.rows
        if "error" not in rows or not len(failures := rows.drop_nulls("error")):
            return None
        causes = (
            failures.group_by(cause=pl.Series(map(get_failure_cause, failures["error"])))
            .agg(trials=pl.len(), first=pl.col("id").first(), design=pl.col("genotype").first())
            .sort("trials", "cause", descending=[True, False])
            .head(MAX_FAILURE_CAUSES)
        )
        caption = "Failures by cause, with the first trial of each. N stands for any number."
        return Section("Failures", "", [Table("failures", caption, causes, printed=True)])


def get_failure_cause(error: str) -> str:
    """Return a traceback's exception line, or else its last line, with N for each number."""
    lines = error.strip().splitlines() or [""]
    exception_lines = [line for line in lines if EXCEPTION_LINE.match(line)]
    return NUMBER.sub("N", (exception_lines or lines)[-1])[:MAX_CAUSE_LENGTH]
