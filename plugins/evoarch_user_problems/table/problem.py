"""The `table` problem."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import evoarch
from evoarch import About, Columns, Evaluation, Genotypes, Objective, Rng, Space, UserError, option
from evoarch.data import NoiseOption, file_version
from evoarch.options import REQUIRED
from evoarch.problem import NamedObjectives

if TYPE_CHECKING:
    from evoarch_user_problems.table.benchmark import Benchmark


@dataclass
class TableProblem(NoiseOption, NamedObjectives, evoarch.Problem):
    """A CSV, TSV or Parquet file of results. Rows with the same genes are noisy trials."""

    path: str = option(REQUIRED, "the file")
    genes: list[str] = option(REQUIRED, "the columns that describe a design, as [a,b]")
    objective: list[str] = option(REQUIRED, "the column to optimise, or a list of them")
    cost: str | None = option(None, "the column of training seconds")
    metrics: list[str] = option([], "further measured columns, for limits and the history")
    held_out: list[str] = option([], "columns of test scores, which the search never sees")
    step: str | None = option(None, "the column that makes rows the points of learning curves")
    min_steps: int | None = option(
        None,
        "the steps of the shortest complete curve; by default shorter curves are truncated",
        low=1,
        may_change=True,
    )
    fidelity: str | None = option(None, "the column that gives each row's fidelity")
    fidelities: list[Any] | None = option(
        None, "that column's values to use, with the full fidelity last; by default all"
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "the decimal separator, for a value such as 1,250", may_change=True
    )

    lanes = 300

    def __post_init__(self) -> None:
        names = [*self.genes, *self._metric_names, *self.held_out]
        names += filter(None, (self.step, self.fidelity))
        lowered = [name.lower() for name in names]
        if duplicates := [name for name in names if lowered.count(name.lower()) > 1]:
            raise UserError(
                f"The column {duplicates[0]!r} is named twice: it can have only one role."
            )
        if not self.genes:
            raise UserError("problem.genes must name at least one column.")
        if self.fidelities and not self.fidelity:
            raise UserError("problem.fidelities needs the name of their column, problem.fidelity.")
        if self.min_steps and not self.step:
            raise UserError("problem.min_steps needs the name of the step column, problem.step.")
        if self.noise_free and (self.step or self.fidelity):
            raise UserError("problem.noise_free is for a table without steps or fidelities.")
        if self.fidelity:
            self.fidelities = self.fidelities or list(self.benchmark.curves_by_fidelity)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "benchmark"}
        return state | {"path": str(Path(self.path).expanduser().resolve())}

    @property
    def _metric_names(self) -> list[str]:
        return [*self.objective, *self.metrics]

    @functools.cached_property
    def benchmark(self) -> "Benchmark":
        from evoarch_user_problems.table.benchmark import TableLayout, load_benchmark

        if (file := file_version(Path(self.path).expanduser())) is None:
            raise UserError(f"problem.path: there is no file {self.path}.")
        layout = TableLayout(
            genes=tuple(self.genes),
            metrics=tuple(self._metric_names),
            cost=self.cost,
            held_out=tuple(self.held_out),
            decimal=self.decimal,
            step=self.step,
            min_steps=self.min_steps,
            fidelity=self.fidelity,
            fidelities=tuple(self.fidelities) if self.fidelities else None,
        )
        return load_benchmark(file, layout)

    @property
    def space(self) -> Space:
        return self.benchmark.space

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return self.named(self.objective)

    @property
    def about(self) -> About:
        name = Path(self.path).name
        protocol = self.drawing("trial") + "; best observed value"
        protocol += "; held-out values are a design's means" if self.held_out else ""
        scores = (*self.metrics, *self.held_out)
        return About(
            name,
            protocol,
            name,
            notes=self.benchmark.notes,
            scores=scores,
            test=next(iter(self.held_out), ""),
        )

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        trainings = self.drawn_from(self.benchmark.trainings)
        rows = trainings.draw(self.space.keys(genotypes), rng)
        values = {name: trainings.columns[name][rows] for name in self._metric_names}
        return Evaluation(values, trainings.columns[self.cost][rows] if self.cost else None)

    @property
    def has_curves(self) -> bool:
        return self.step is not None

    def learning_curve(self, genotype: Genotypes, fidelity: Any, rng: Rng) -> Evaluation:
        if (curves := self.benchmark.curves_by_fidelity.get(fidelity)) is None:
            return super().learning_curve(genotype, fidelity, rng)
        (row,) = curves.trainings.draw(self.space.keys(genotype[None]), rng)
        values = {name: curves.get_curve(row, name) for name in self._metric_names}
        return Evaluation(values, curves.get_curve(row, self.cost) if self.cost else None)

    def held_out_metrics(self, genotypes: Genotypes) -> Columns:
        keys = self.space.keys(genotypes)
        return {name: self.benchmark.trainings.mean(name, keys) for name in self.held_out}

    def true_values(self, genotypes: Genotypes) -> Columns:
        keys = self.space.keys(genotypes)
        return {name: self.benchmark.trainings.mean(name, keys) for name in self._metric_names}

    def fingerprints(self) -> dict[str, str]:
        return self.benchmark.fingerprints
