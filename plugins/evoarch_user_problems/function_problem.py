"""The `function` problem."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evoarch import About, Space, UserError, option
from evoarch.options import REQUIRED
from evoarch_user_problems.base import UserProblem
from evoarch_user_problems.format1 import compute_source_hashes
from evoarch_user_problems.functions import FunctionTask, load_function


@dataclass
class FunctionProblem(UserProblem):
    """Your training function, on a space that you declare or on a benchmark's space."""

    objective: Any = option(REQUIRED, "the function, as module:function")

    def setup(self, spaces: Mapping[str, Callable[[], Space]]) -> None:
        super().setup(spaces)
        if not self.task.takes_context and self.fidelities:
            raise UserError(
                "With fidelities, the function must take a context and read its fidelity."
            )

    @functools.cached_property
    def task(self) -> FunctionTask:
        return FunctionTask(self.objective)

    @property
    def prefers_inline(self) -> bool:
        """A function passed from Python may rely on its caller's state."""
        return callable(self.objective)

    @property
    def about(self) -> About:
        reference = self.objective
        name = (
            reference
            if isinstance(reference, str)
            else getattr(reference, "__name__", "a function")
        )
        return self._build_about(name, "each evaluation calls the function once")

    def inputs(self) -> dict[str, Any]:
        return {"objective": self.task.function, **super().inputs()}

    def format1_fingerprints(self) -> dict[str, str]:
        hashes = {"space": self.fingerprints()["space"]}
        for name, reference in (("objective", self.objective), ("validity rule", self.valid)):
            if reference is not None:
                hashes |= compute_source_hashes(load_function(reference, name), name)
        return hashes
