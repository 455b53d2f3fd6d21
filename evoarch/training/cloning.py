"""Trials that start from another trial's checkpoint, and algorithms that propose them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from evoarch.arrays import Floats, Genotypes

if TYPE_CHECKING:
    from evoarch.algorithm import Spending

__all__ = ["CHECKPOINT_DIRECTORY", "CloningAlgorithm", "FinishedTrial", "Origin"]

CHECKPOINT_DIRECTORY = "evoarch-checkpoints"
"""In a trial's directory. The search deletes it once nothing can need it."""


class Origin(NamedTuple):
    """Where a trial starts. The default is a full training from scratch.

    Attributes:
        parent_id: The trial whose checkpoint it starts from.
        parent_steps: The steps that the parent and its ancestors have trained.
        is_segment: Whether it is a part of one longer training, whose step count it continues.
            Otherwise it takes only the parent's weights, and counts its steps from 0.
        end_step: The step after which a segment stops, or None to finish the training.
        min_steps: The stopping rule cannot stop it before this step.
    """

    parent_id: int | None = None
    parent_steps: int = 0
    is_segment: bool = False
    end_step: int | None = None
    min_steps: int = 0

    @property
    def start_step(self) -> int:
        return self.parent_steps if self.is_segment else 0

    def to_event_fields(self) -> dict[str, Any]:
        """Return the fields that are set, as the journal's `ask` event stores them."""
        if self is FROM_SCRATCH:
            return {}
        return {name: value for name, value in zip(self._fields, self, strict=True) if value}

    @classmethod
    def from_event(cls, event: Mapping[str, Any]) -> "Origin":
        if event.keys().isdisjoint(cls._fields):
            return FROM_SCRATCH
        return cls(**{name: event[name] for name in cls._fields if name in event})


FROM_SCRATCH = Origin()


class Declarations(TypedDict, total=False):
    """What a training function has told the search about itself, through its context."""

    inherits: bool
    """It reads `context.parent_folder`, so later trials are given a parent."""

    discards_parent: bool
    """It could not use its parent's checkpoint, and started from scratch."""

    has_checkpoints: bool
    """It uses `context.checkpoint_directory`."""

    keeps_best: bool
    """Its result is its best step's."""

    total_steps: int
    """The number of steps of a full training."""


class FinishedTrial(NamedTuple):
    """A complete, stopped or failed trial, as a policy that chooses parents sees it.

    Attributes:
        state: "complete", "stopped" or "failed". A segment that reached its `end_step` is stopped.
        step_count: The steps that it trained itself.
        fitness: One value for each objective. For a stopped trial it is an estimate.
    """

    id: int
    genotype: Genotypes
    origin: Origin
    state: str
    step_count: int
    fitness: Floats
    declarations: Declarations

    @property
    def lineage_steps(self) -> int:
        return count_lineage_steps(self.origin, self.declarations, self.step_count)


def count_lineage_steps(origin: Origin, declarations: Declarations, step_count: int) -> int:
    """Count the steps behind a trial's weights. A training that never reports is one step."""
    inherited_steps = 0 if declarations.get("discards_parent") else origin.parent_steps
    return inherited_steps + (step_count if origin.is_segment else max(step_count, 1))


class CloningAlgorithm(ABC):
    """A mixin for a `SingleRunAlgorithm` that divides real trainings into segments.

    Each segment is a trial. These methods replace `ask` and `tell`, and no result is cached.
    """

    @abstractmethod
    def ask_segment(self, trial_id: int, spending: "Spending") -> tuple[Genotypes, Origin] | None:
        """Propose the next trial. A call that returns None is not replayed, so it must not change
        the algorithm's state.

        Args:
            trial_id: The id that the trial will have.
            spending: The progress of the run.

        Returns:
            One allowed genotype and its origin, or None to wait for a running trial. With no
            running trial, None ends the run.
        """

    @abstractmethod
    def tell_segment(self, trial: FinishedTrial) -> None:
        """Receive a finished trial. After a restart, it need not be one that was asked for."""

    @abstractmethod
    def get_parent_ids(self) -> set[int]:
        """Return the finished trials that may still be cloned. Their checkpoints are kept."""
