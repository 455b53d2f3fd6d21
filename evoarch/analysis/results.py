"""The result of a job."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from evoarch.analysis import pareto
from evoarch.config.job import Job
from evoarch.config.registry import get_registry
from evoarch.errors import UserError
from evoarch.problem import About, Objective
from evoarch.spaces.space import Space

# Every worker process imports this module, so Polars and its users are imported only when needed.
if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from evoarch.analysis.trial_data import TrialData
    from evoarch.storage.reader import StoredJob
    from evoarch.storage.tables import Tables


@dataclass(frozen=True, repr=False)
class Result:
    """The result of a search. It prints as a summary, and a notebook shows it as tables.

    The `best…` properties describe the best of all repeats, by the first objective. The `plot_…`
    methods return the figures of the report as Matplotlib figures. They show the repeat `run`, by
    default the best one, and raise a `UserError` if the search has no data for the figure.

    Attributes:
        settings: The settings that determine the results, by dotted key.
        folder: The output directory, or None if nothing was stored.
        runs: One row for each repeat.
        history: One row for each evaluation.
        known: The results that the search started from.
        curves: One row for each reported step.
        times: The state, start and duration of each training.
    """

    title: str
    objectives: tuple[Objective, ...]
    about: About
    settings: dict[str, Any]
    folder: Path | None
    runs: "pl.DataFrame"
    history: "pl.DataFrame"
    known: "pl.DataFrame"
    curves: "pl.DataFrame"
    times: "pl.DataFrame"
    _job: Job | None = None
    _stored_job: "StoredJob | None" = None

    @classmethod
    def from_job(cls, job: Job, directory: Path | None, tables: "Tables") -> "Result":
        """Create the result of a job that ran in this process."""
        objectives, about = job.problem.objectives, job.problem.about
        return cls(job.title, objectives, about, job.identity, directory, *tables, _job=job)

    @classmethod
    def from_directory(cls, directory: Path) -> "Result":
        """Load the result of the only job in `directory`."""
        from evoarch.storage.reader import TableName, find_jobs
        from evoarch.storage.tables import Tables

        job, *other_jobs = find_jobs(directory)
        if other_jobs:
            raise UserError(
                f"{directory} holds {len(other_jobs) + 1} searches. Name one, such as {job.path}."
            )
        settings, tables = job.manifest["identity"], Tables(*map(job.read, get_args(TableName)))
        if tables.runs.is_empty():
            raise UserError(f"{directory} has no result yet.")
        method = settings.get("algorithm") or settings["study"]
        title = f"{method} on {job.about.title or settings['problem']}"
        path = job.path.absolute()
        return cls(title, job.objectives, job.about, settings, path, *tables, _stored_job=job)

    @property
    def job(self) -> Job:
        """The job that ran. A result that was loaded from a directory has none."""
        if self._job is None:
            raise UserError(
                "A stored result has none of the search's code. Call evoarch.search again with the "
                "same output: that returns a finished search's result without training."
            )
        return self._job

    @property
    def best_run(self) -> dict[str, Any]:
        """The row of `runs` that has the best objective."""
        from evoarch.analysis.summary import describe_missing_result

        index = (self.runs["objective"] * self.objectives[0].sign).arg_max()
        if index is None:
            raise UserError(f"There is no best: {describe_missing_result(self.history)}.")
        return self.runs.row(index, named=True)

    @property
    def best(self) -> dict[str, Any]:
        """The best design, as a training function receives it."""
        return self.get_design(self.best_run["best"])

    @property
    def objective(self) -> float:
        """The best design's value of the first objective."""
        return self.best_run["objective"]

    @property
    def best_folder(self) -> Path | None:
        """The directory of the best trial, or None if it saved no files."""
        from evoarch.analysis.trials import resolve_trial_directory

        return resolve_trial_directory(self.best_run.get("folder"), self.folder)

    @property
    def results(self) -> "pl.DataFrame":
        """The rows of `known` and `history` together."""
        from evoarch.storage.tables import with_known

        return with_known(self.history, self.known)

    @property
    def front(self) -> "pl.DataFrame":
        """The rows of `history` and `known` that are on their run's Pareto front.

        Each row also has the absolute `directory` of its trial, and a column for each gene.
        """
        from evoarch.analysis.trials import build_directory_column, rename_collisions

        front = pareto.compute_front(self.results, self.objectives)
        if "folder" in front:
            directories = build_directory_column("directory", front["folder"], self.folder)
            front = front.hstack(rename_collisions([directories], front.columns, "_"))
        return self._append_gene_columns(front, "genotype")

    @property
    def front_designs(self) -> list[dict[str, Any]]:
        """The design of each row of `front`, as a training function receives it."""
        genotypes = pareto.compute_front(self.results, self.objectives)["genotype"]
        return list(map(self.get_design, genotypes))

    @property
    def trials(self) -> "pl.DataFrame":
        """One row for each trial, including the running ones, with a column for each gene."""
        from evoarch.analysis.trials import build_gene_columns, build_trial_rows, build_trial_table

        rows = build_trial_rows(self._full_history, self.times, self.settings["seed"])
        return build_trial_table(rows, build_gene_columns(map(self._parse_genes, rows["genotype"])))

    @property
    def schedule(self) -> "pl.DataFrame":
        """The designs that trained the best trial's weights, in order, with a column for each gene.

        Each applied from `start_step` up to `end_step`. There are several rows after
        population-based training or weight inheritance.
        """
        from evoarch.analysis.schedule import build_schedule

        best = self.best_run
        if "id" not in best:
            raise UserError(f"{self.title} has no real trainings, so it has no schedule.")
        table = build_schedule(self._full_history, best["run"], best["id"])
        return self._append_gene_columns(table, "genotype")

    def get_design(self, row: Mapping[str, Any] | str) -> dict[str, Any]:
        """Return a design as a training function receives it.

        Args:
            row: A row of `front`, `history` or `retrain()` as a dict, or its `genotype` text.

        Raises:
            UserError: If the row has neither a `genotype` nor a `design` column.
        """
        genotype = row if isinstance(row, str) else row.get("genotype", row.get("design"))
        if not isinstance(genotype, str):
            raise UserError(
                f"row must come from front, history or retrain(), but its keys are {list(row)}."
            )
        if space := self._space:
            return space.design(space.parse([genotype])[0])
        return json.loads(genotype) if genotype.startswith("{") else {"genotype": genotype}

    def hypervolumes(self, reference: Sequence[float] | None = None) -> list[float]:
        """Compute the hypervolume of each run's Pareto front.

        Args:
            reference: One value for each objective. By default it is the objective's `reference`
                option, or else its worst finite value.
        """
        objectives = self.objectives
        reference = reference or pareto.compute_reference_point([self.results], objectives)
        front = pareto.compute_front(self.results, objectives)
        return pareto.compute_hypervolumes(front, self.runs["run"], objectives, reference)

    def importances(self) -> dict[str, float]:
        """Compute how much of the variation in the first objective is due to each gene.

        Stopped and low-fidelity trials count with an estimate of their final value.

        Returns:
            Fractions that sum to 1, by gene, in descending order.

        Raises:
            UserError: If there are too few trials, or the genes do not predict the results.
        """
        importances = self.build_trial_data().importances
        if isinstance(importances, UserError):
            raise importances
        return importances

    def retrain(self, top: int = 3, seeds: int = 5, quiet: bool = False) -> "pl.DataFrame":
        """Train the best designs again on new seeds, since a search's best value is partly luck.

        Args:
            top: The number of designs.
            seeds: The number of trainings of each design.
            quiet: Whether to hide the progress bar.

        Returns:
            One row for each design, best first. It has the `search`'s value, the new `mean` and its
            standard `error`, the counts of `seeds` with a result and of `failed` and `infeasible`
            ones, the means of the other objectives and limited metrics, the `directory` of the best
            new training, the `search_directory` of the original one, and a column for each gene.
            A design that violates a limit on most seeds comes after the others.

        Raises:
            UserError: If the result was loaded from a directory, or has no complete trial.
        """
        from evoarch.analysis.retraining import retrain_designs

        table = retrain_designs(self.job, self.folder, self.results, top, seeds, quiet)
        return self._append_gene_columns(table, "design")

    def plot_history(self, run: int | None = None) -> "Figure":
        """Plot each trial's objective and the best so far."""
        return self._create_figure("history", run)

    def plot_parallel_coordinates(self, run: int | None = None) -> "Figure":
        """Plot each trial as a line through its genes and objectives."""
        return self._create_figure("parallel_coordinates", run)

    def plot_genes(self, run: int | None = None) -> "Figure":
        """Plot the objective against each gene."""
        return self._create_figure("genes", run)

    def plot_importances(self, run: int | None = None) -> "Figure":
        """Plot each gene's importance."""
        return self._create_figure("importances", run)

    def plot_front(self, run: int | None = None) -> "Figure":
        """Plot the Pareto front and the other trials in the first two objectives."""
        return self._create_figure("pareto_front", run)

    def plot_learning_curves(self, run: int | None = None) -> "Figure":
        """Plot the values that the trials reported at each step."""
        return self._create_figure("learning_curves", run)

    def plot_timeline(self, run: int | None = None) -> "Figure":
        """Plot when each trial ran."""
        return self._create_figure("timeline", run)

    def build_trial_data(self, run: int | None = None) -> "TrialData":
        """Collect the known results and the trials of one run, or by default of all runs."""
        from evoarch.analysis.gene_axes import parse_declarations
        from evoarch.analysis.trial_data import TrialData
        from evoarch.analysis.trials import build_trial_rows
        from evoarch.storage.tables import with_known

        if "study" in self.settings:
            raise UserError(f"{self.title} is a study, which has no trials.")
        history, curves = self._full_history, self.curves
        rows = with_known(build_trial_rows(history, self.times, self.settings["seed"]), self.known)
        if run is not None:
            rows, curves = rows.filter(run=run), curves.filter(run=run)
        if self._stored_job:
            space = self._stored_job.manifest["settings"]["problem"].get("space")
        else:
            space = repr(self._space)
        has_all_trials = self.settings["history"] == "all" or history is not self.history
        declarations = parse_declarations(space)
        return TrialData(
            self.objectives, rows, curves, self._parse_genes, declarations, has_all_trials
        )

    def _create_figure(self, name: str, run: int | None) -> "Figure":
        from evoarch.analysis.plots.canvas import create_figure
        from evoarch.analysis.plots.catalog import PLOT_BUILDERS

        if run is None:
            has_result = "objective" in self.runs and self.runs["objective"].count()
            run = self.best_run["run"] if has_result else self.runs["run"][0]
        if run not in self.runs["run"]:
            raise UserError(f"run must be from 0 to {len(self.runs) - 1}, not {run!r}.")
        plot = PLOT_BUILDERS[name](self.build_trial_data(run))
        return create_figure(plot.draw, plot.size)

    @cached_property
    def _full_history(self) -> "pl.DataFrame":
        """The history, with the trials that the `history` setting left only in the journals."""
        from evoarch.storage.reader import StoredJob

        if self.settings["history"] != "all" and self.folder:
            stored_job = self._stored_job or StoredJob(self.folder)
            if stored_job.journals:
                history = stored_job.read_full_history()
                return history.filter(history["run"] < len(self.runs))
        return self.history

    @cached_property
    def _space(self) -> Space | None:
        if self._job:
            return self._job.problem.space
        create_space = get_registry().spaces.get(self.about.space)
        return create_space() if create_space else None

    def _parse_genes(self, genotype: str) -> dict[str, Any]:
        """Return a design as JSON data."""
        return json.loads(genotype) if genotype.startswith("{") else self.get_design(genotype)

    def _append_gene_columns(self, table: "pl.DataFrame", genotype_column: str) -> "pl.DataFrame":
        from evoarch.analysis.trials import build_gene_columns, rename_collisions

        genes = build_gene_columns(map(self._parse_genes, table[genotype_column]))
        columns = [gene for gene in genes if not gene.equals(table[genotype_column])]
        return table.hstack(rename_collisions(columns, table.columns, "_gene"))

    def __repr__(self) -> str:
        from evoarch.analysis.summary import format_summary

        return format_summary(self)

    def _repr_html_(self) -> str:
        from evoarch.analysis.overview import render_notebook_html

        return render_notebook_html(self)
