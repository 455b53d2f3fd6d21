"""The base class of user-defined problems: a space, metrics and known results."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from evoarch import About, Objective, Space, UserError, option
from evoarch.errors import unknown
from evoarch.identity import digest
from evoarch.options import REQUIRED
from evoarch.problem import NamedObjectives
from evoarch.spaces import DeclaredSpace, read_space
from evoarch.training import Known, TrainingProblem
from evoarch_user_problems.foreign import translate_foreign_space
from evoarch_user_problems.functions import load_function
from evoarch_user_problems.known import WarmStart, load_warm_start


@dataclass
class UserProblem(NamedObjectives, TrainingProblem):
    space: Any = option(
        REQUIRED, "a YAML file, a mapping of genes, or a space's name", may_change=True
    )
    key: list[str] = option(["score"], "the names of the metrics to optimise")
    valid: Any = option(None, "a rule from a design to true or false, as module:function")
    describe: Any = option(
        None, "a function from a design to numbers that need no training, as module:function"
    )
    known: Any = option(
        None, "results to start from: directories of earlier searches, or tables", may_change=True
    )

    def setup(self, spaces: Mapping[str, Callable[[], Space]]) -> None:
        self._declaration = self.space
        self.space = self._build_space(self._declaration, spaces)
        if not self.measured:
            raise UserError("problem.key must name a metric that the training returns.")
        if self.callback is not None:
            self.callback = load_function(self.callback, "problem.callback")
        objectives = [objective for objective in self.objectives if objective.name in self.measured]
        self._warm_start = load_warm_start(
            self.known, self.space, objectives, (self.fidelities or [None])[-1]
        )

    def _build_space(self, declared: Any, spaces: Mapping[str, Callable[[], Space]]) -> Space:
        if isinstance(declared, str | Path):
            path = Path(declared).expanduser()
            if declared not in spaces and not path.suffix and not path.exists():
                raise unknown("space (or YAML file)", declared, spaces)
            declared = spaces[str(declared)]() if declared in spaces else read_space(path)
        if not isinstance(declared, Space):
            return DeclaredSpace(translate_foreign_space(declared), **self._space_functions)
        for name in self._space_functions:
            raise UserError(f"problem.{name} is for declared spaces. Cells have limits.params.")
        return declared

    @functools.cached_property
    def _space_functions(self) -> dict[str, Any]:
        references = {"valid": self.valid, "describe": self.describe}
        return {
            key: load_function(f, f"problem.{key}")
            for key, f in references.items()
            if f is not None
        }

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return self.named(self.key)

    def known_results(self) -> list[Known]:
        return self._warm_start.results

    def hints(self) -> list[Known]:
        return self._warm_start.hints

    @property
    def known_note(self) -> str:
        return self._warm_start.note

    def retraining(self, designs: list[dict[str, Any]]) -> Self:
        problem = super().retraining(designs)
        problem.known, problem._warm_start = None, WarmStart([], [], "")
        return problem

    @property
    def _space_name(self) -> str:
        return self._declaration if isinstance(self._declaration, str) else ""

    def _build_about(self, title: str, protocol: str) -> About:
        return About(
            title,
            f"{protocol}; best observed value",
            space=self._space_name,
            scores=self.space.free,
        )

    def fingerprints(self) -> dict[str, str]:
        known = [result[:2] for result in (*self.known_results(), *self.hints())]
        # The path of a built-in space's class is left out, so that the class may move.
        definition = re.sub(r"^evoarch[\w.]*(?=\()", self._space_name, repr(self.space))
        return {"space": digest(definition), "set of known results": digest(known)}

    def inputs(self) -> dict[str, Any]:
        if isinstance(self.space, DeclaredSpace):
            genes = self.space.definitions().items()
            return self._space_functions | {f"gene {name}.declared": gene for name, gene in genes}
        if self._space_name or type(self.space) is Space:
            return {}
        inherited = {*vars(Space(self.space.genes)), *vars(Space)}  # the fingerprint covers them
        attributes = {k: v for k, v in vars(self.space).items() if k not in inherited}
        return {"space.__class__": type(self.space)} | {
            f"space.{name}": value for name, value in attributes.items()
        }
