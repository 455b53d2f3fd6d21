"""A panel holds the groups that share a problem and its data, and can therefore be compared."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.labels import labels
from evoarch.arrays import Floats
from evoarch.identity.hashing import digest
from evoarch.problem import Objective
from evoarch.report.options import ReportOptions
from evoarch.report.progressions import Progression
from evoarch.report.sections import Group, data_label
from evoarch.storage.columns import get_column_name

AXIS_LABELS = {
    "simulated_seconds": "simulated time (s)",
    "cost": "training time (s)",
    "total_steps": "steps",
    "evaluations": "evaluations",
    "generations": "generations",
}
BUDGET_KEYS = {"simulated_seconds": "seconds", "total_steps": "steps"}
"""The budget setting of each axis whose column has another name."""

MAX_PLOTTED_GROUPS = 12


class Measure(NamedTuple):
    """A quantity on which groups are compared."""

    kind: Literal["observed", "true", "held out", "time"]
    name: str
    sign: int
    values: dict[str, Floats]
    """Each run's value, by group. A run with no result has the worst infinity."""


@dataclass(eq=False)
class Panel:
    title: str
    groups: dict[str, Group]
    """By their label within the panel."""

    options: ReportOptions

    @property
    def first(self) -> Group:
        return next(iter(self.groups.values()))

    @property
    def wrapped_title(self) -> str:
        return wrap_title(self.title)

    @property
    def is_search(self) -> bool:
        return "algorithm" in self.first.settings

    @cached_property
    def criterion(self) -> Objective:
        """The quantity that ranks the groups."""
        if len(self.first.objectives) > 1:
            return Objective("hypervolume")
        if self.first.about.runtimes:
            return Objective(self.axis_label, "minimize")
        return self.first.objectives[0]

    @cached_property
    def reference_point(self) -> list[float]:
        histories = (group.history() for group in self.groups.values())
        return pareto.compute_reference_point(histories, self.first.objectives)

    @cached_property
    def fronts(self) -> dict[str, pl.DataFrame]:
        return {
            label: pareto.compute_front(group.history(), group.objectives)
            for label, group in self.groups.items()
        }

    @cached_property
    def finals(self) -> dict[str, Floats]:
        """Each run's value of the `criterion`. A run with no result has the worst infinity."""
        return {label: self._compute_final_values(label) for label in self.groups}

    def _compute_final_values(self, label: str) -> Floats:
        group = self.groups[label]
        runs, objectives = group.runs, group.objectives
        if len(objectives) > 1:
            front = self.fronts[label]
            return np.array(
                pareto.compute_hypervolumes(front, runs["run"], objectives, self.reference_point)
            )
        if group.about.runtimes:
            return np.where(runs["stop_reason"] == "optimum", runs[self.axis], np.inf)
        return runs["objective"].fill_null(-self.criterion.sign * np.inf).to_numpy()

    @cached_property
    def measures(self) -> list[Measure]:
        """The `criterion`, followed by the known quantities that selection noise does not bias."""
        name, sign, about = self.criterion.name, self.criterion.sign, self.first.about
        measures = [Measure("time" if about.runtimes else "observed", name, sign, self.finals)]
        if about.runtimes or len(self.first.objectives) > 1:
            return measures
        true_values = self._collect_column("true_objective")
        if not all(
            np.allclose(x, self.finals[label], 1e-12, 0) for label, x in true_values.items()
        ):
            measures.append(Measure("true", f"true {name}", sign, true_values))
        if held_out_values := self._collect_column(get_column_name(about.test)):
            measures.append(Measure("held out", about.test, sign, held_out_values))
        if true_values and len(self.progressions) == len(self.groups):
            times = {label: x.compute_times_to_optimum() for label, x in self.progressions.items()}
            if any(np.isfinite(group_times).any() for group_times in times.values()):
                measures.append(Measure("time", f"{self.axis_label} to the optimum", -1, times))
        return measures

    def _collect_column(self, name: str) -> dict[str, Floats]:
        """Return a column of each group's runs, or an empty dict unless all groups have it."""
        if not all(name in x.runs and x.runs[name].count() for x in self.groups.values()):
            return {}
        worst_value = -self.criterion.sign * np.inf
        return {
            label: group.runs[name].cast(pl.Float64).fill_null(worst_value).to_numpy()
            for label, group in self.groups.items()
        }

    def get_optimum(self, column: str) -> float | None:
        """Return the best true mean of the objective, or the best value of a held-out column.

        It is None if it is unknown, or differs between groups because their limits do.
        """
        score_column, regret_column = column, "held_out_regret"
        if column == "objective":
            score_column, regret_column = "true_objective", "true_regret"
        sign, optima = self.first.objectives[0].sign, set()
        for runs in (group.runs for group in self.groups.values()):
            if regret_column in runs and score_column in runs:
                values = (runs[score_column] + sign * runs[regret_column]).drop_nulls().head(1)
                optima |= {float(f"{value:.10g}") for value in values}
        return optima.pop() if len(optima) == 1 else None

    @cached_property
    def ranking(self) -> list[str]:
        """The labels, best first: by the fraction of runs with a result, then by their mean."""

        def compute_sort_key(label: str) -> tuple[float, float]:
            fitness = self.criterion.sign * self.finals[label]
            results = fitness[fitness > -np.inf]
            return len(results) / len(fitness), float(results.mean()) if len(results) else 0.0

        return sorted(self.groups, key=compute_sort_key, reverse=True)

    @property
    def baseline(self) -> str:
        return self.options.baseline if self.options.baseline in self.groups else self.ranking[-1]

    @cached_property
    def plotted_labels(self) -> list[str]:
        """The baseline and the best groups, as many as fit in a figure."""
        selected = list(dict.fromkeys([self.baseline, *self.ranking]))[:MAX_PLOTTED_GROUPS]
        return [label for label in self.groups if label in selected]

    @cached_property
    def axis(self) -> str:
        """The column of the runs that measures the budget they spent."""
        groups = self.groups.values()
        available = [
            axis
            for axis in AXIS_LABELS
            if all(axis in group.runs and group.runs[axis].sum() for group in groups)
        ]
        requested = "total_steps" if self.options.axis == "steps" else self.options.axis
        if requested in available:
            return requested
        if "simulated_seconds" in available:
            return "simulated_seconds"
        budgeted = [axis for axis in available if all(get_budget(x, axis) for x in groups)]
        if "generations" in budgeted and not _can_compare_generations(groups):
            budgeted.remove("generations")
        return next(iter([*budgeted, *available]), "evaluations")

    @property
    def axis_label(self) -> str:
        return AXIS_LABELS[self.axis]

    @property
    def axis_unit(self) -> str:
        return "s" if self.axis_label.endswith("(s)") else self.axis_label

    @cached_property
    def progressions(self) -> dict[str, Progression]:
        """The progression of each group that has one objective and a complete history."""
        if len(self.first.objectives) > 1 or self.axis == "generations":
            return {}
        return {
            label: progression
            for label, group in self.groups.items()
            if group.settings["history"] != "none"
            and (progression := Progression.from_group(group, self.axis))
        }


def get_budget(group: Group, axis: str) -> float | None:
    return group.settings.get(f"budget.{BUDGET_KEYS.get(axis, axis)}")


def _can_compare_generations(groups: Collection[Group]) -> bool:
    """Return whether a generation costs every group the same, and no history is to be plotted."""
    generation_size = pl.col("evaluations").max() // pl.col("generations").max()
    sizes = {group.runs.select(generation_size).item() for group in groups}
    return len(sizes) == 1 and all(group.settings["history"] == "none" for group in groups)


def build_panels(groups: Sequence[Group], options: ReportOptions) -> list[Panel]:
    """Partition the groups by problem, and label them within each panel."""
    groups_by_problem: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        key = digest([_get_problem_identity(group), "study" in group.settings])
        groups_by_problem[key].append(group)
    partitions = list(groups_by_problem.values())
    titles = [first.about.title or first.settings["problem"] for first, *_ in partitions]
    differences = labels([_get_problem_identity(first) for first, *_ in partitions])
    panels = []
    for title, difference, members in zip(titles, differences, partitions, strict=True):
        member_labels = labels(
            [{key: x for key, x in group.settings.items() if key != "history"} for group in members]
        )
        if len(set(member_labels)) < len(members):
            member_labels = [group.label for group in members]
        if titles.count(title) > 1 and difference:
            title = f"{title}, {difference}"
        panels.append(Panel(title, dict(zip(member_labels, members, strict=True)), options))
    return panels


def _get_problem_identity(group: Group) -> dict[str, Any]:
    settings = {key: x for key, x in group.settings.items() if key.partition(".")[0] == "problem"}
    return settings | group.inputs


def build_row(panels: Sequence[Panel], panel: Panel, **cells: Any) -> dict[str, Any]:
    """Build a table row, which starts with the panel's title if there are several panels."""
    return ({"problem": panel.title} if len(panels) > 1 else {}) | cells


def get_data_label(panels: Iterable[Panel]) -> str:
    return data_label(panel.first for panel in panels)


def wrap_title(title: str) -> str:
    """Wrap a title to half of a figure's width."""
    return textwrap.fill(title, 36, max_lines=3)
