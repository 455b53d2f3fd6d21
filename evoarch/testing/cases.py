"""A component under test, and the small problems on which it is tested."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evoarch.algorithm import Algorithm
from evoarch.arrays import Floats, Genotypes, Ints, Rng
from evoarch.config.job import Job
from evoarch.config.registry import TOOLBOX_KINDS
from evoarch.config.settings import resolve_job
from evoarch.errors import UserError
from evoarch.problem import Evaluation, Problem
from evoarch.spaces.space import Gene, Space
from evoarch.support.serialization import serialize_object

TEST_SPACES = {
    "categories": Space([Gene(f"g{index}", size) for index, size in enumerate((2, 3, 5, 4, 2, 6))]),
    "bits": Space([Gene(f"g{index}", 2) for index in range(12)]),
    "mixed": Space([Gene("a", 3), Gene("b", 20, "ordered"), Gene("c", kind="continuous")]),
    "counts": Space([Gene(name, 5, "count") for name in "abc"]),
}


@dataclass
class GeneSumProblem(Problem):
    """A problem whose score is the sum of the genes plus noise."""

    space_name: str = "categories"

    @property
    def space(self) -> Space:
        return TEST_SPACES[self.space_name]

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        scores = genotypes.sum(axis=1) + rng.normal(0, 0.1, len(genotypes))
        return Evaluation({"score": scores}, np.ones(len(genotypes)))


class HostAlgorithm(Algorithm):
    """An algorithm that accepts every kind of component, so that any can be instantiated."""

    uses: ClassVar = dict.fromkeys(TOOLBOX_KINDS)
    multi_objective = True

    def ask(self, lanes: Ints) -> Genotypes:
        return self.toolbox.sample(len(lanes))[:, None]

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        pass


class Case(NamedTuple):
    """A component of some `kind`, as a name, a class or an instance, with the settings it needs."""

    kind: str
    component: Any
    settings: Mapping[str, Any]

    def iterate_jobs(self, **overrides: Any) -> Iterator[Job]:
        """Yield a job for each test problem that the component supports, or for the named
        problem."""
        has_problem = self.kind == "problem" or any(
            key.startswith("problem") for key in (*self.settings, *overrides)
        )
        host = {} if self.kind in ("algorithm", "study") else {"algorithm": HostAlgorithm}
        errors = []
        problems: list[dict[str, Any]] = [{}]
        if not has_problem:
            problems = [{"problem": GeneSumProblem(name)} for name in TEST_SPACES]
        for problem in problems:
            try:
                settings = {
                    **problem,
                    **host,
                    self.kind: self.component,
                    **self.settings,
                    **overrides,
                }
                job = resolve_job(settings, needs_budget=False)
            except UserError as error:
                errors.append(str(error))
            else:
                yield job
        assert_contract(len(errors) < len(problems), f"cannot be built: {errors[:1]}")

    def iterate_components(self) -> Iterator[tuple[Any, Job]]:
        """Yield the instance of the component with each job. An operator is started, as in a
        run."""
        for job in self.iterate_jobs():
            yield job.create_toolbox(0).parts.get(self.kind, job.parts[self.kind].value), job


def assert_contract(condition: object, violation: str) -> None:
    """Raise an `AssertionError` that describes the `violation` unless `condition` holds."""
    if not condition:
        raise AssertionError(f"The component {violation}.")


def is_equal(first: Any, second: Any) -> bool:
    """Compare two arrays, with NaNs counting as equal."""
    return np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind == "f")


def is_in_range(genotypes: Genotypes, space: Space) -> bool:
    """Return whether `genotypes` has the space's dtype and only codes of its genes."""
    return genotypes.dtype == space.dtype and bool(space.holds(genotypes).all())


def check_pickling(case: Case) -> None:
    """Check that the component can be sent to a worker process."""
    for job in case.iterate_jobs():
        try:
            pickle.loads(serialize_object(job.parts[case.kind].value))
        except Exception as error:
            raise AssertionError(
                f"The component cannot be pickled for a worker: {error}."
            ) from error
