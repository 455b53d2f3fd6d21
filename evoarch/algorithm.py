"""The base classes of search algorithms, which propose genotypes and receive their fitness.

Fitness is always maximized, and is never NaN. It has a last axis of objectives only if the problem
has several. A genotype that violates a measured limit has a fitness below `INFEASIBLE`, which falls
as the violation grows. A failed genotype has minus infinity. Comparisons thus need no special case.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Set
from typing import Any, ClassVar, NamedTuple, TypeAlias

from evoarch.arrays import Columns, Floats, Genotypes, Ints
from evoarch.problem import Problem
from evoarch.toolboxes.batch import Toolbox

Rounds: TypeAlias = Generator[Genotypes, Floats, None]
"""The generator of a `RoundAlgorithm`, which yields batches and is sent their fitness."""


class ToolboxUser:
    """The declarations that algorithms and studies make about their toolbox."""

    uses: ClassVar[Mapping[str, str | None]] = {}
    """The kinds of component that it uses, each with the name of its default, as in `{"mutation":
    "bitwise"}`. The name "default" leaves the choice to the plugins, and None makes the component
    optional."""

    @classmethod
    def defaults(cls, named: Set[str]) -> dict[str, Any]:
        """Compute option defaults that depend on the user's choice of components.

        Args:
            named: The kinds of component that the user set explicitly.

        Returns:
            Default values by option name.
        """
        return {}

    def check(self, toolbox: Toolbox) -> None:
        """Validate the space and the components, before anything is evaluated.

        Args:
            toolbox: A toolbox like the one that a run will get.

        Raises:
            UserError: If the space or a component is not supported.
        """


class BaseAlgorithm(ToolboxUser, ABC):
    """The interface that all algorithms share.

    Subclass `RoundAlgorithm`, `SingleRunAlgorithm` or `Algorithm` as a dataclass, whose fields are
    its options.
    """

    asynchronous: ClassVar[bool] = False
    """Whether `ask` may be called while batches are pending, and `tell` in any order."""

    multi_objective: ClassVar[bool] = False
    """Whether it supports problems with several objectives."""

    multi_fidelity: ClassVar[bool] = False
    """Whether it is a `SingleRunAlgorithm` that implements `ask_at` and `tell_at`."""

    end_reason: ClassVar[str] = "stalled"
    """The `stop_reason` of a run that ends because the algorithm has no more proposals."""

    line: ClassVar[int | None] = None
    """The index of its color and dash style in figures. By default it derives from its name."""

    title = ""
    """Its display name in figures and tables. It may be a property."""

    toolbox: Toolbox
    """The run's toolbox, set by `start`."""

    def close(self) -> None:
        """Release resources. It is called when the run ends, also after an error."""
        return

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Receive results that the algorithm did not ask for, such as `known` ones.

        They are cached and count towards the best result even if this method ignores them. Runs in
        lockstep receive none.

        Args:
            genotypes: The evaluated genotypes, one per row.
            fitness: The fitness of each row.
        """
        return

    def hint(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Receive approximate results, such as those from before the space changed.

        They may be misleading. They are not cached, and never count as the best result.

        Args:
            genotypes: The nearest genotype to each result's design. It may be invalid.
            fitness: The fitness of each row.
        """
        return


class Spending(NamedTuple):
    """The progress of a run, for an algorithm that divides its budget among fidelities."""

    share: float
    """The fraction of the budget that is spent. It stays 0 if the budget has no predictable end."""

    last: bool
    """Whether this is the last evaluation that the budget allows."""

    costs: tuple[float, ...]
    """The total cost of the finished trials at each fidelity, from the lowest to the highest."""


class SingleRunAlgorithm(BaseAlgorithm):
    """An algorithm for one run, with an ask-and-tell interface."""

    def start(self, toolbox: Toolbox) -> None:
        """Initialize the state of a new run. An override must call the base method.

        Args:
            toolbox: The run's operators and random generator.
        """
        self.toolbox = toolbox

    @abstractmethod
    def ask(self) -> Genotypes | None:
        """Propose genotypes to evaluate.

        Returns:
            One or more genotypes, or None if there is no proposal until pending batches are told.
            With no pending batch, None ends the run.
        """

    @abstractmethod
    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Receive the results of one complete batch.

        Args:
            genotypes: The batch as `ask` returned it.
            fitness: The fitness of each row. Rows beyond the budget have minus infinity.
        """

    def ask_at(self, spending: Spending) -> tuple[Genotypes, int] | None:
        """Propose genotypes and a fidelity. It replaces `ask` if `multi_fidelity` is set.

        Args:
            spending: The progress of the run.

        Returns:
            The genotypes and the index of the fidelity to train them at, or None as for `ask`.
        """
        raise NotImplementedError

    def tell_at(self, genotypes: Genotypes, fitness: Floats, fidelity: int) -> None:
        """Receive results. It replaces both `tell` and `learn` if `multi_fidelity` is set.

        Args:
            genotypes: The evaluated genotypes, one per row.
            fitness: The fitness of each row.
            fidelity: The index of the fidelity at which they were trained.
        """
        raise NotImplementedError


class Algorithm(BaseAlgorithm):
    """An algorithm that advances many independent runs in lockstep, for speed on benchmarks.

    Its arrays have a first axis of runs, and a `lanes` argument holds indices into that axis.
    """

    @property
    def lanes(self) -> int:
        """The maximum number of runs that it can advance in lockstep."""
        return 1

    def start(self, toolbox: Toolbox, lanes: int) -> None:
        """Initialize the state of new runs. An override must call the base method.

        Args:
            toolbox: The operators and the random generator that the runs share.
            lanes: The number of runs.
        """
        self.toolbox = toolbox

    @abstractmethod
    def ask(self, lanes: Ints) -> Genotypes | None:
        """Propose a batch for each unfinished run.

        Args:
            lanes: The indices of the unfinished runs.

        Returns:
            Genotypes shaped `(len(lanes), count, genes)`, or None if there are no proposals.
        """

    @abstractmethod
    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        """Receive the results of one complete batch.

        Args:
            lanes: The run indices that were passed to `ask`.
            genotypes: The batch as `ask` returned it.
            fitness: Its fitness, shaped `(len(lanes), count)`.
        """

    def leaders(self) -> Genotypes | None:
        """Return the genotype that each run ranks best, or None to use the best observed one."""
        return None


class RoundAlgorithm(SingleRunAlgorithm):
    """An algorithm for one run, written as a generator: `fitness = yield genotypes`."""

    known: list[tuple[Genotypes, Floats]]
    """The `(genotypes, fitness)` pairs that were passed to `learn`."""

    @abstractmethod
    def run(self, toolbox: Toolbox) -> Rounds:
        """Run the algorithm until it returns, or the budget ends and the generator is closed.

        Args:
            toolbox: The run's operators and random generator.

        Yields:
            Non-empty batches of genotypes. Each `yield` evaluates to the fitness of its batch.
        """

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self.known = []
        self._rounds = self.run(toolbox)
        self._last_fitness: Any = None

    def ask(self) -> Genotypes | None:
        try:
            return self._rounds.send(self._last_fitness)
        except StopIteration:
            return None

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        self._last_fitness = fitness

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        self.known.append((genotypes, fitness))

    def close(self) -> None:
        self._rounds.close()


class Study(ToolboxUser, ABC):
    """A measurement other than a search that is repeated, swept, stored and resumed like one.

    Subclass it as a dataclass, whose fields are its options.
    """

    @abstractmethod
    def measure(self, problem: Problem, toolbox: Toolbox) -> Columns:
        """Run one repeat of the study.

        Args:
            problem: The problem to measure on.
            toolbox: The repeat's components and random generator.

        Returns:
            Columns of equal length. All rows are stored in the history, and the last row also in
            the table of runs.
        """
