"""The limits that end a run."""

from dataclasses import dataclass

from evoarch.options import option

MAIN_LIMITS = ("cost", "evaluations", "generations", "steps")
"""Setting one of these replaces a problem's preset budget. The other limits are added to it."""


@dataclass(frozen=True)
class Budget:
    """The limits of a run. The first limit that is reached ends it, and None means no limit.

    Args:
        cost: The total training time in seconds, simulated on a benchmark.
        evaluations: The number of evaluations, not counting cache hits.
        generations: The number of rounds after the initial one.
        steps: The number of learning-curve steps, summed over all trials.
        seconds: The wall-clock time of a run.
        patience: The number of consecutive complete trials without a better result.
        target: A value of the first objective at which the run ends.
    """

    cost: float | None = option(None, "training seconds", low=0)
    evaluations: int | None = option(None, "paid evaluations", low=1)
    generations: int | None = option(None, "rounds after the initial one", low=0)
    steps: int | None = option(None, "steps of learning curves, over all trials", low=1)
    seconds: float | None = option(None, "wall-clock seconds per run", low=0)
    patience: int | None = option(None, "complete trials in a row with no better result", low=1)
    target: float | None = option(None, "a value of the first objective that is good enough")
