"""What the suite knows about a task. Spaces are plain data, so that every library can read them."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Design = dict[str, Any]


@dataclass(frozen=True)
class Task:
    family: str
    name: str
    space: dict[str, Any]
    curve: Callable[[Design, int], Iterable[float]]
    """From a design and a seed to the validation loss after each step. A failure ends in NaN."""

    budget: int = 40
    size: Callable[[Design], int] | None = None
    largest: int | None = None
    """A design whose `size` is above this is rejected without training."""

    valid: Callable[[Design], bool] | None = None
    key: Callable[[Design], object] = repr
    """Equal for designs that are the same network."""

    problem: dict[str, Any] | None = None
    """The built-in problem with the same trainings, whose accuracy is 100 minus the loss."""

    def compute_loss(self, design: Design, seed: int) -> float:
        loss = deque(self.curve(design, seed), maxlen=1)[0]
        return loss if math.isfinite(loss) else math.nan

    def is_allowed(self, design: Design) -> bool:
        if self.valid and not self.valid(design):
            return False
        return self.size is None or self.size(design) <= self.largest


def log_scale(low: float, high: float) -> dict[str, Any]:
    return {"int" if isinstance(low, int) else "float": [low, high], "log": True}
