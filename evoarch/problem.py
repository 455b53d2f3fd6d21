"""The base class of problems, which pair a search space with a way to evaluate it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

from evoarch.arrays import Columns, Floats, Genotypes, Ints, Mask, Rng
from evoarch.budget import Budget
from evoarch.errors import UserError
from evoarch.options import REQUIRED, option
from evoarch.spaces.space import Space

if TYPE_CHECKING:
    import polars as pl

__all__ = ["Monitor", "NamedObjectives"]

Direction: TypeAlias = Literal["maximize", "minimize"]
HistoryMode: TypeAlias = Literal["all", "improvements", "none"]


class Objective(NamedTuple):
    """A quantity to optimize.

    Attributes:
        name: The name of a measured value, or of a descriptor of the space.
        direction: Whether to maximize or to minimize it.
        unit: The unit that reports show.
    """

    name: str
    direction: Direction = "maximize"
    unit: str = ""
    reference: float | None = None
    """The coordinate of the reference point of hypervolumes. Worse values contribute nothing."""

    @property
    def sign(self) -> int:
        """1 if it is maximized, and -1 if it is minimized."""
        return 1 if self.direction == "maximize" else -1


@dataclass(slots=True)
class Evaluation:
    """The measurements of a batch. Every array has one entry per genotype."""

    values: Columns
    """The measured values by name, with the same names in every batch. A NaN objective marks a
    failure."""

    cost: Floats | None = None
    """The training time in seconds."""

    exact: Floats | None = None
    """The fitness to use instead of a single objective. Larger is better."""

    optimal: Mask | None = None
    """Whether each genotype is a known optimum. Evaluating one ends the run."""


@dataclass(frozen=True)
class Presets:
    """The default settings of a problem. The user's settings override them."""

    budget: Budget = field(default_factory=Budget)
    """The default budget."""

    parts: Mapping[str, str] = field(default_factory=dict)
    """The default component of each kind, such as `{"mutation": "local"}`. A key of the form
    `ALGORITHM.KIND` applies only to that algorithm."""

    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Default options by component name, such as `{"regularized_evolution": {"population":
    100}}`."""

    cache: bool = True
    """Whether repeated architectures are answered from the cache at no cost."""

    history: HistoryMode = "all"
    """Which evaluations are stored in the history."""

    limits: Mapping[str, Any] = field(default_factory=dict)
    """The default limits by metric, in the same forms as the `limits` setting."""


@dataclass(frozen=True)
class About:
    """The labels of a problem in summaries and reports."""

    title: str = ""
    """The problem's display name."""

    protocol: str = ""
    """A short description of how genotypes are evaluated."""

    source: str = ""
    """The origin of the data."""

    space: str = ""
    """The registered name of the space, which reports use to draw the best genotype."""

    notes: tuple[str, ...] = ()
    """Lines for the summary, such as how to get missing data."""

    incomplete: bool = False
    """Whether held-out metrics are missing that may be fetched later."""

    scores: tuple[str, ...] = ()
    """The columns of the runs that summaries and reports show beside the objectives."""

    test: str = ""
    """The held-out metric that reports draw beside the objective."""

    runtimes: tuple[str, ...] = ()
    """The columns that measure the time to reach the optimum. For a run that did not reach it, they
    hold a lower bound."""


class Monitor(Protocol):
    """An observer of runs in lockstep that adds problem-specific columns to `runs.parquet`."""

    def observe(
        self, lanes: Ints, genotypes: Genotypes, evaluation: Evaluation, generation: int
    ) -> None:
        """Receive a batch of evaluations. Cache hits are not included.

        Args:
            lanes: The run index of each row, in ascending order.
            genotypes: The evaluated genotypes.
            evaluation: Their measurements.
            generation: The number of the round that proposed them.
        """

    def columns(self, generations: Ints, leaders: Genotypes) -> Columns:
        """Compute the additional columns after all runs have ended.

        Args:
            generations: The generation at which each run ended.
            leaders: The genotype that each run's algorithm ranked best at its end.

        Returns:
            Columns with one entry per run.
        """


class Problem(ABC):
    """A search space with a way to evaluate its genotypes.

    Subclass it as a dataclass, whose fields are its options, and define `space` and `evaluate`. A
    problem is pickled for worker processes, so load large tables in a cached function instead of
    storing them on the instance.
    """

    requires_training: ClassVar[bool] = False
    """Whether its evaluations are real trainings, as for a `TrainingProblem`."""

    if TYPE_CHECKING:
        fidelities: list[Any] | None
        """The option that lists the fidelities, if the problem has any. The last is full
        fidelity."""

        @property
        def space(self) -> Space:
            """The search space. Define it as an attribute, a property or an option."""

    @abstractmethod
    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        """Measure a batch.

        Args:
            genotypes: Valid genotypes, one per row. They must not be modified.
            rng: The source of all noise.

        Returns:
            The measurements, which include every objective that is not a descriptor.
        """

    @property
    def has_curves(self) -> bool:
        """Whether `learning_curve` returns several steps, so that trainings can be stopped
        early."""
        return False

    def learning_curve(self, genotype: Genotypes, fidelity: Any, rng: Rng) -> Evaluation:
        """Simulate one training.

        Args:
            genotype: A single valid genotype.
            fidelity: An item of `fidelities`, or None if the problem has none.
            rng: The source of all noise.

        Returns:
            The values and the cost of each step. The default is one step from `evaluate`.
        """
        return self.evaluate(genotype[None], rng)

    @property
    def objectives(self) -> tuple[Objective, ...]:
        """The quantities to optimize. The default maximizes the value named "score"."""
        return (Objective("score"),)

    @property
    def lanes(self) -> int:
        """The maximum number of repeats that may advance in lockstep."""
        return 1

    @property
    def presets(self) -> Presets:
        """The problem's default settings."""
        return Presets()

    @property
    def about(self) -> About:
        """The problem's labels in summaries and reports."""
        return About()

    def held_out_metrics(self, genotypes: Genotypes) -> Columns:
        """Look up test scores, which are added to the results and hidden from algorithms.

        Args:
            genotypes: Valid genotypes, one per row.

        Returns:
            A column for each held-out metric.
        """
        return {}

    def true_values(self, genotypes: Genotypes) -> Columns:
        """Look up the noise-free values of what `evaluate` measures. Algorithms never see them.

        If it is overridden and `architectures` returns a list, results get regrets and ranks.

        Args:
            genotypes: Valid genotypes, one per row.

        Returns:
            A column for each measured value.
        """
        return {}

    def architectures(self, measured: bool = False) -> Genotypes | None:
        """List one genotype of each architecture.

        Args:
            measured: Whether to omit architectures whose values are predicted by a model.

        Returns:
            The genotypes, or None if there are too many to list.
        """
        return self.space.architectures

    def records(self) -> "pl.DataFrame | None":
        """Return the published trainings, for `evoarch.benchmark`.

        Returns:
            A frame with one row per training, whose `cell` column has the text of its design. If it
            is None, the `true_values` of each architecture are used instead.
        """
        return None

    def cell_text(self, design: dict[str, Any]) -> str:
        """Return the text under which `records` lists `design`.

        Raises:
            ValueError: If the design is invalid.
        """
        genotypes = self.space.genotype(design)[None]
        if not self.space.valid(genotypes)[0]:
            raise ValueError("it is not valid")
        return self.space.text(genotypes)[0]

    def fingerprints(self) -> dict[str, str]:
        """Hash the inputs other than options that determine the results.

        Returns:
            Hashes by name, such as `data`, `space` or `source`. A stored search is resumed only if
            they are unchanged.
        """
        return {}

    def monitor(self, lanes: int) -> Monitor | None:
        """Create a `Monitor` for `lanes` runs in lockstep, or return None to add no columns."""
        return None


@dataclass
class NamedObjectives:
    """A mixin with the options of a problem whose objectives the user names.

    Args:
        direction: "maximize" or "minimize" for each objective.
        reference: The reference point of hypervolumes. The default is the worst observed values.
    """

    direction: list[Direction] = option(REQUIRED, "maximize or minimize; one for each objective")
    reference: list[float] = option(
        [], "where a hypervolume is measured from; by default the worst values seen"
    )

    def named(self, names: Sequence[str]) -> tuple[Objective, ...]:
        """Create an objective for each of `names`, with its direction and reference value.

        Raises:
            UserError: If `direction` or `reference` has a different length than `names`.
        """
        if len(self.direction) != len(names) or len(self.reference) not in (0, len(names)):
            raise UserError(
                f"The objectives are {list(names)}: problem.direction, and problem.reference if it "
                "is set, need one entry for each."
            )
        references: Sequence[float | None] = self.reference or [None] * len(names)
        return tuple(map(Objective, names, self.direction, [""] * len(names), references))
