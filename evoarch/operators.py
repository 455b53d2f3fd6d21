"""The base classes of operators and surrogate models, the components of a toolbox.

Subclass one as a dataclass, whose fields are its options. Every method works on batches, takes all
randomness from the generator that it is given, and must not modify its arguments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from evoarch.arrays import Floats, Genotypes, Ints, Rng
from evoarch.spaces.space import Space

if TYPE_CHECKING:
    from evoarch.toolboxes.batch import Toolbox

__all__ = ["Operator"]


class Operator:
    """The base class of all operators. Derive from it directly only to write a mixin."""

    uses: ClassVar[Mapping[str, str | None]] = {}
    """The kinds of component that it needs, each with the name of its default. With `"surrogate"`,
    it can call `self.toolbox.predict`."""

    space: Space
    """The search space, set by `setup`."""

    toolbox: "Toolbox"
    """The run's toolbox, set by `start`."""

    def setup(self, space: Space) -> None:
        """Prepare for a space, once per job. An override must call the base method.

        Args:
            space: The search space.

        Raises:
            UserError: If the operator does not support `space`.
        """
        self.space = space

    def start(self, toolbox: "Toolbox") -> None:
        """Initialize the state of a new run. An override must call the base method.

        Args:
            toolbox: The toolbox of the run, which has a separate copy of the operator.
        """
        self.toolbox = toolbox


class Variation(Operator):
    """The base class of mutations and crossovers."""

    def learn(
        self, parents: Genotypes, offspring: Genotypes, before: Floats, after: Floats
    ) -> None:
        """Receive the results of this operator's evaluated offspring, to adapt to them.

        If it is overridden, repeats do not run in lockstep.

        Args:
            parents: The nearest evaluated ancestor of each offspring. After a crossover, it is the
                fitter of the two.
            offspring: The evaluated genotypes.
            before: The fitness of `parents`.
            after: The fitness of `offspring`.
        """


class Initialization(Operator, ABC):
    """An operator that creates the genotypes from which a run starts or restarts."""

    @abstractmethod
    def __call__(self, count: int, rng: Rng) -> Genotypes:
        """Create initial genotypes.

        Args:
            count: The number of genotypes.
            rng: The source of all randomness.

        Returns:
            `count` valid genotypes. `self.toolbox.sample` draws valid candidates.
        """


class Mutation(Variation, ABC):
    """An operator that makes one offspring from each parent."""

    @abstractmethod
    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        """Mutate a batch.

        Args:
            genotypes: The parents, one per row.
            rng: The source of all randomness.

        Returns:
            A new array with the shape and dtype of `genotypes`, within the genes' ranges. The
            toolbox calls the operator again for rows that are invalid.
        """


class Crossover(Variation, ABC):
    """An operator that makes two offspring from each pair of parents."""

    @abstractmethod
    def __call__(
        self, first: Genotypes, second: Genotypes, rng: Rng
    ) -> tuple[Genotypes, Genotypes]:
        """Cross a batch of pairs.

        Args:
            first: The first parent of each pair, one per row.
            second: The second parent of each pair.
            rng: The source of all randomness.

        Returns:
            Two new arrays with the shape and dtype of `first`, within the genes' ranges. The
            toolbox calls the operator again for rows that are invalid.
        """


class Selection(Operator, ABC):
    """An operator that selects members of a population by their fitness."""

    @abstractmethod
    def __call__(self, fitness: Floats, count: int, rng: Rng) -> Ints:
        """Select from the population of each run.

        Args:
            fitness: The fitness, shaped `(runs, population size)`. Larger is better, and a failed
                member has minus infinity.
            count: The number of members to select for each run.
            rng: The source of all randomness.

        Returns:
            Indices into each population, shaped `(runs, count)`. They may repeat.
        """


class Encoding(Operator, ABC):
    """An operator that computes the input of a surrogate model."""

    @abstractmethod
    def __call__(self, genotypes: Genotypes) -> Floats:
        """Encode a batch.

        Args:
            genotypes: One genotype per row.

        Returns:
            A row of finite numbers of order 1 for each genotype, independent of the other rows.
        """


class Surrogate(ABC):
    """A regression model that predicts fitness from encodings. Each run has a separate copy."""

    uncertain: ClassVar[bool] = False
    """Whether it implements `predict_with_deviation`."""

    rng: Rng
    """The generator of this copy, for a model that needs random numbers."""

    def setup(self, space: Space) -> None:
        """Prepare for a space, once per job, before the model is copied.

        Args:
            space: The search space.
        """
        return

    @abstractmethod
    def fit(self, features: Floats, targets: Floats) -> None:
        """Fit the model. Each call passes the complete training set.

        Args:
            features: One encoded genotype per row.
            targets: A finite value for each row. Larger is better.
        """

    @abstractmethod
    def predict(self, features: Floats) -> Floats:
        """Predict fitness.

        Args:
            features: One encoded genotype per row.

        Returns:
            A finite score for each row. Larger is better.
        """

    def as_targets(self, predictions: Floats) -> Floats:
        """Convert `predictions` to the targets' units, if `predict` uses another scale."""
        return predictions

    def predict_with_deviation(self, features: Floats) -> tuple[Floats, Floats]:
        """Predict fitness with its uncertainty. A model that implements it sets `uncertain`.

        Args:
            features: One encoded genotype per row.

        Returns:
            The predictive mean and standard deviation for each row.
        """
        raise NotImplementedError
