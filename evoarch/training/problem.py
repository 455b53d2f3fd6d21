"""The base class of problems whose evaluations are real trainings."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from evoarch.arrays import Genotypes, Rng
from evoarch.options import option
from evoarch.problem import Evaluation, Problem
from evoarch.spaces.space import Space
from evoarch.training.execution import Task, call_task
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Reporter
from evoarch.training.trial import Context


class Known(NamedTuple):
    """A result that was obtained outside this search.

    Attributes:
        design: The design that was trained.
        returned: What the problem's `task` would return for it.
        folder: The directory with that training's files, if there is one.
    """

    design: dict[str, Any]
    returned: Any
    folder: Path | None = None


@dataclass
class TrainingProblem(Problem):
    """A problem whose evaluations are real trainings, with workers, a journal and resuming.

    A subclass provides `task`. Its options are those of `problem=function`; list them with
    `evoarch plugins function`.
    """

    requires_training = True

    timeout: float | None = option(
        None, "seconds after which an evaluation fails", low=0.001, may_change=True
    )
    devices: list[str] = option(
        [],
        "device names, assigned to workers round-robin; by default the visible GPUs",
        may_change=True,
    )
    executor: Literal["auto", "inline", "process", "ray", "slurm"] = option(
        "auto", "where evaluations run: inline, process, ray or slurm", may_change=True
    )
    cpus: float | None = option(None, "the cores for each trial", low=0.001, may_change=True)
    gpus: float | None = option(
        None,
        "the number of GPUs for each trial; 0.5 puts two trials on one",
        low=0,
        may_change=True,
    )
    slurm: dict[str, Any] = option(
        {}, "submitit's parameters for each job, such as partition and timeout_min", may_change=True
    )
    retry_failed: bool = option(
        False, "whether to retry failed trials on resuming", may_change=True
    )

    fidelities: list[Any] | None = option(
        None, "values of context.fidelity, from the lowest to full fidelity"
    )

    first: Any = option(None, "a list of designs to train before any other", may_change=True)
    callback: Any = option(
        None,
        "called with each finished trial; if it returns True, the search ends",
        may_change=True,
    )

    @property
    def has_curves(self) -> bool:
        return True

    def setup(self, spaces: Mapping[str, Callable[[], Space]]) -> None:
        """Prepare the problem, once. `spaces` builds the spaces that plugins have registered."""

    @property
    @abstractmethod
    def task(self) -> Task:
        """The picklable function from a design and a context to a number or a dict of metrics."""

    @property
    def prefers_inline(self) -> bool:
        """Whether a single worker with no timeout should run in the search's process."""
        return False

    def inputs(self) -> dict[str, Any]:
        """Return the code and data that results depend on, by name, to be compared by content."""
        return {"objective": self.task}

    def list_referenced_strings(self) -> Sequence[str]:
        """Return strings outside `inputs` that may name input paths or environment variables."""
        return ()

    def format1_fingerprints(self) -> dict[str, str]:
        """Return the `fingerprints` as format 1 computed them, to resume its directories."""
        return self.fingerprints()

    def known_results(self) -> Sequence[Known]:
        """Return the results to start from, one for each architecture."""
        return ()

    def hints(self) -> Sequence[Known]:
        """Return the results that no longer fit the space, each at the nearest valid design."""
        return ()

    @property
    def known_note(self) -> str:
        """A message that tells the user how many known results and hints there are."""
        return ""

    def retraining(self, designs: list[dict[str, Any]]) -> Self:
        """Return a copy that first trains `designs` at full fidelity, with no known results."""
        problem = copy.copy(self)
        problem.first, problem.callback = designs, None
        problem.fidelities = self.fidelities and self.fidelities[-1:]
        return problem

    @property
    def measured(self) -> list[str]:
        """The objectives that the task must return."""
        return [name for name, *_ in self.objectives if name not in self.space.free]

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        """Train `genotypes` in this process, with no journal, for a classic DEAP toolbox."""
        outcomes: list[Outcome] = []
        for genotype, seed in zip(
            genotypes, rng.integers(2**31, size=len(genotypes)).tolist(), strict=True
        ):
            reporter = Reporter(lambda _: False, self.measured)
            directory = Path("outputs/evaluations", str(seed))
            fidelity = self.fidelities[-1] if self.fidelities else None
            context = Context(seed, seed, "cpu", fidelity, directory, reporter)
            outcomes.append(call_task(self.task, self.space.design(genotype), context, reporter)[0])
        names = {*self.measured, *(name for outcome in outcomes for name in outcome.numbers)}
        values = {name: np.array([o.numbers.get(name, np.nan) for o in outcomes]) for name in names}
        return Evaluation(values, np.array([outcome.seconds for outcome in outcomes]))
