"""Trains a search's best designs again, on seeds that the search did not use."""

import dataclasses
from pathlib import Path

import polars as pl

from evoarch.analysis import pareto
from evoarch.analysis.scores import get_metric_column
from evoarch.analysis.trials import build_directory_column, rename_collisions
from evoarch.budget import Budget
from evoarch.config.job import Component, Job, create_rng
from evoarch.engine.runner import run_to_end
from evoarch.errors import UserError
from evoarch.identity.hashing import digest
from evoarch.stopping import Curve, Stopping

RETRAINING_STREAM = 3


class InFull(Stopping):
    """The stopping rule that never stops a trial."""

    def should_stop(self, curve: Curve) -> bool:
        return False


def retrain_designs(
    job: Job, directory: Path | None, results: pl.DataFrame, top: int, seeds: int, quiet: bool
) -> pl.DataFrame:
    """Run a resumable job below `directory`, with one repeat for each seed, and summarize it."""
    problem, descending = job.problem, job.problem.objectives[0].sign > 0
    is_ask_and_tell = "ask_and_tell" in str(job.identity.get("problem.objective"))
    if not problem.requires_training or is_ask_and_tell:
        raise UserError("Only a search of a function or a command can retrain its designs.")
    if min(top, seeds) < 1:
        raise UserError(f"top and seeds must be at least 1, not top={top} and seeds={seeds}.")
    best = pareto.filter_feasible(results, problem.objectives)
    best = best.sort("objective", descending=descending)
    best = best.unique("genotype", keep="first", maintain_order=True).head(top)
    if best.is_empty():
        raise UserError("Retraining requires a complete result that satisfies the limits.")
    genotypes = best["genotype"].to_list()
    retraining_directory = directory and directory / "retrained" / digest(genotypes)[:8]
    retraining_job = _build_retraining_job(job, genotypes, seeds)
    history = run_to_end(retraining_job, retraining_directory, quiet).history
    histories = [history.filter(genotype=genotype) for genotype in genotypes]

    table = best.select("id", design="genotype", search="objective")
    table = table.hstack(pl.concat(map(_summarize_seeds, histories)))
    model_directories = [_find_best_directory(rows, descending) for rows in histories]
    table = table.with_columns(
        build_directory_column("directory", model_directories, retraining_directory),
        build_directory_column("search_directory", best["folder"], directory),
    )
    metric_names = [*(objective.name for objective in problem.objectives), *job.limits]
    columns = dict.fromkeys(get_metric_column(name, problem.objectives) for name in metric_names)
    means = [
        pl.Series(
            column, [rows.drop_nulls("objective")[column].mean() for rows in histories], pl.Float64
        )
        for column in columns
        if column != "objective" and column in history
    ]
    table = table.hstack(rename_collisions(means, table.columns, "_metric"))
    violates_limits = 2 * pl.col("infeasible") > pl.col("seeds")
    return table.sort(violates_limits, "mean", descending=[False, descending], nulls_last=True)


def _build_retraining_job(job: Job, genotypes: list[str], seed_count: int) -> Job:
    problem = job.training_problem
    designs = list(map(problem.space.design, problem.space.parse(genotypes)))
    components = job.parts | {
        "problem": Component(job.parts["problem"].name, problem.retraining(designs)),
        "stopping": Component("none", InFull()),
    }
    seed = int(create_rng(job.general.seed, RETRAINING_STREAM).integers(2**63 - 1))
    general = dataclasses.replace(job.general, seed=seed, repeats=seed_count, history="all")
    budget = Budget(evaluations=len(genotypes))
    return dataclasses.replace(job, parts=components, budget=budget, general=general)


def _summarize_seeds(rows: pl.DataFrame) -> pl.DataFrame:
    value = pl.col("objective")
    is_feasible = pl.col("feasible") if "feasible" in rows else pl.lit(True)
    return rows.select(
        mean=value.mean(),
        error=value.std() / value.count().sqrt(),
        seeds=value.count(),
        failed=value.null_count(),
        infeasible=(value.is_not_null() & ~is_feasible).sum(),
    )


def _find_best_directory(rows: pl.DataFrame, descending: bool) -> str | None:
    """Return the `folder` of the best seed. A seed that satisfies the limits is preferred."""
    rows = rows.drop_nulls("objective").sort("objective", descending=descending)
    if "feasible" in rows:
        rows = rows.sort("feasible", descending=True, maintain_order=True)
    return rows["folder"][0] if len(rows) else None
