"""The base class of early-stopping rules, and the learning curves that they read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from evoarch.arrays import Genotypes
from evoarch.toolboxes.batch import Toolbox


@dataclass(eq=False)
class Curve:
    """The learning curve of one trial. Its values are signed so that larger is better."""

    genotype: Genotypes
    """The trial's genotype."""

    values: list[tuple[float, ...]] = field(default_factory=list)
    """For each step, a value per objective. It is NaN if the objective was not reported, and minus
    infinity if it was reported as NaN."""

    feasible: bool = True
    """False while the trial violates a limit on a measured value."""

    state: Literal["running", "complete", "stopped", "failed"] = "running"
    """The trial's state."""

    result: tuple[float, ...] = ()
    """The final values of a complete trial, which may differ from those of its last step."""


class Stopping(ABC):
    """A rule that stops unpromising trials early.

    Subclass it as a dataclass, whose fields are its options. Each run has a separate copy.
    """

    toolbox: Toolbox
    """The run's toolbox, set by `start`."""

    def start(self, toolbox: Toolbox) -> None:
        """Initialize the state of a new run. An override must call the base method.

        Args:
            toolbox: The run's toolbox. Take all randomness from `toolbox.rng`.
        """
        self.toolbox = toolbox

    @abstractmethod
    def should_stop(self, curve: Curve) -> bool:
        """Decide whether to stop a trial. It is called after each report.

        Args:
            curve: The trial's curve so far. All reports of a trial pass the same object.

        Returns:
            True to stop the trial.
        """

    def should_pause(self, curve: Curve) -> bool:
        """Decide whether to pause a trial that is not stopped and can resume from a checkpoint.

        It must not change the rule's state, because it is not called when a journal is replayed.

        Args:
            curve: The trial's curve so far.

        Returns:
            True to pause the trial.
        """
        return False

    def select_paused(self, curves: list[Curve]) -> Curve | None:
        """Select the paused trial that a free worker resumes.

        Trials that are still paused when nothing else can run are stopped.

        Args:
            curves: The curves of the paused trials.

        Returns:
            One of `curves`, or None to start a new trial instead.
        """
        return None

    def learn(self, curve: Curve) -> None:
        """Update the rule, once for each trial that reported a step and then ended.

        Args:
            curve: The trial's curve. Its `state` is complete, stopped or failed.
        """
        return

    def estimate(self, curve: Curve) -> tuple[float, ...]:
        """Estimate the result of a stopped trial. It is called after `learn`.

        Args:
            curve: The curve of the stopped trial.

        Returns:
            The value of each objective that the algorithm is told. The default is the last step's.
        """
        return curve.values[-1]
