"""What a search of real trainings starts from: known results, hints and the `first` designs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from evoarch.arrays import Genotypes
from evoarch.config.job import Job
from evoarch.engine.search import Search
from evoarch.errors import UserError, unknown
from evoarch.training.outcome import Outcome, outcome_of


def load_initial_genotypes(job: Job) -> Iterator[Genotypes]:
    designs = job.training_problem.first or []
    for design in designs if isinstance(designs, list | tuple) else [designs]:
        try:
            genotype = job.problem.space.genotype(design)
        except (UserError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"The first design {design} is not in the space: {error}") from None
        if not job.region.is_allowed(genotype[None])[0]:
            raise UserError(f"The first design {design} does not satisfy {job.region.cause}.")
        yield genotype


def load_known_outcomes(job: Job) -> Iterator[tuple[Genotypes, Outcome, Path | None]]:
    """Yield the known results that the job's region allows, each with its trial's directory."""
    for design, returned, directory in job.training_problem.known_results():
        if isinstance(returned, dict) and (missing := set(job.required) - set(returned)):
            raise unknown("metric of a known result", missing.pop(), returned)
        genotype = job.problem.space.genotype(design)
        if job.region.is_allowed(genotype[None])[0]:
            yield genotype, outcome_of(returned, 0.0, job.required), directory


def pass_hints(job: Job, search: Search) -> None:
    """Give the algorithm the results that no longer fit the space, at their nearest designs."""
    genotypes, fitness = [], []
    for design, returned, _ in job.training_problem.hints():
        genotype = job.problem.space.genotype(design)
        if not (outcome := outcome_of(returned, 0, job.required)).error:
            with suppress(UserError):  # `describe` need not accept a design that is invalid now
                fitness.append(search.scorer(genotype[None], outcome.to_evaluation(job.required)))
                genotypes.append(genotype)
    if genotypes:
        search.component.hint(np.array(genotypes), np.concatenate(fitness))
