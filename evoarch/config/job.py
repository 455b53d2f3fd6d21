"""A job: one resolved configuration, with its components built."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evoarch import options
from evoarch.algorithm import BaseAlgorithm, Study
from evoarch.arrays import Rng
from evoarch.budget import Budget
from evoarch.config.registry import TOOLBOX_KINDS, Registry, get_built_in_packages, get_registry
from evoarch.errors import UserError
from evoarch.ground_truth import GroundTruth
from evoarch.identity.hashing import flatten_settings, hash_source, to_setting_value
from evoarch.identity.sources import get_module_file, is_evoarch_module, is_user_file
from evoarch.options import option
from evoarch.problem import HistoryMode, Problem
from evoarch.spaces.region import Limit, Region
from evoarch.spaces.space import Space
from evoarch.support.secrets import conceal_setting, redact_secrets
from evoarch.toolboxes.batch import Toolbox, has_result_dependent_operator
from evoarch.training.problem import TrainingProblem

ALGORITHM_STREAM, NOISE_STREAM, STOPPING_STREAM = 0, 1, 2
SEED_MODULUS = 2**31


def create_rng(seed: int, *key: int) -> Rng:
    """Create the random number generator of the stream that `key` identifies."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def compute_base_seed(seed: int, run: int) -> int:
    """Compute a run's base seed. A trial's seed is this plus its id, modulo `SEEDS`."""
    return int(create_rng(seed, NOISE_STREAM, run).integers(SEED_MODULUS))


@dataclass(frozen=True)
class GeneralSettings:
    """The settings that belong to no component."""

    cache: bool = option(True, "reuse the result of an equivalent architecture")
    history: HistoryMode = option("all", "which evaluations are stored: all, improvements or none")
    lineage: bool | None = option(None, "add generations, parents and logged values to the history")
    seed: int = option(0, "the seed of all random number generators", low=0, high=2**63 - 1)
    repeats: int = option(
        1, "the number of independent runs", low=1, high=10_000_000, may_change=True
    )
    workers: int = option(
        1, "the number of processes that run repeats or trials", low=1, high=4096, may_change=True
    )
    simulated_workers: int | None = option(
        None, "simulate this many parallel workers on a benchmark", low=1, high=4096
    )
    output: str | None = option(
        None, "the output directory; a search that it already holds is resumed", may_change=True
    )
    plugins: list[str] = option([], "local .py files to load as plugins", may_change=True)
    ignore_edits: bool | list[str] = option(
        False,
        "resume although code or inputs have changed: true, or a list of their names",
        may_change=True,
    )


class Component(NamedTuple):
    """A problem, algorithm or operator, with the name under which it is registered."""

    name: str
    value: Any


@dataclass(frozen=True)
class Job:
    """A validated configuration of a search or study. `resolve_job` creates it."""

    parts: dict[str, Component]
    """The components, by kind."""

    budget: Budget
    limits: dict[str, Limit]
    general: GeneralSettings
    expressions: dict[str, str] = dataclasses.field(default_factory=dict)
    """The interpolations of the settings that read environment variables, by dotted key."""

    @property
    def problem(self) -> Problem:
        return self.parts["problem"].value

    @property
    def training_problem(self) -> TrainingProblem:
        """The problem of a job that runs real trainings. Raises `TypeError` for a benchmark."""
        if not isinstance(problem := self.problem, TrainingProblem):
            raise TypeError(f"problem={self.parts['problem'].name} is not a TrainingProblem.")
        return problem

    @property
    def method(self) -> BaseAlgorithm | Study:
        return (self.parts.get("algorithm") or self.parts["study"]).value

    @property
    def title(self) -> str:
        method = self.parts.get("algorithm") or self.parts["study"]
        problem_title = self.problem.about.title or self.parts["problem"].name
        return f"{method.name} on {redact_secrets(problem_title)}"

    @cached_property
    def region(self) -> Region:
        return Region(self.problem.space, self.limits)

    @cached_property
    def truth(self) -> GroundTruth:
        return GroundTruth(self.problem, self.limits)

    @property
    def fidelities(self) -> list[Any]:
        """The problem's fidelities from lowest to highest, or `[None]` if it has none."""
        return getattr(self.problem, "fidelities", None) or [None]

    @property
    def uses_trial_loop(self) -> bool:
        """Whether evaluations run as individual trials rather than as batches of lookups."""
        has_stages = self.problem.has_curves or self.fidelities != [None]
        return has_stages or bool(self.general.simulated_workers or self.budget.patience)

    @property
    def supports_lockstep(self) -> bool:
        """Whether several runs can advance together, as one batch."""
        components = {kind: component.value for kind, component in self.parts.items()}
        is_sequential = (
            self.uses_trial_loop
            or self.general.lineage
            or has_result_dependent_operator(components)
        )
        return self.budget.seconds is None and not is_sequential

    @property
    def required(self) -> list[str]:
        """The metrics that an evaluation must measure: objectives, and those with a limit."""
        objective_names = [objective.name for objective in self.problem.objectives]
        names = dict.fromkeys([*objective_names, *self.limits])
        return [name for name in names if name not in self.problem.space.free]

    @property
    def registry(self) -> Registry:
        return get_registry(self.general.plugins)

    def create_rng(self, *key: int) -> Rng:
        """Create the generator of the stream `key` from this job's seed."""
        return create_rng(self.general.seed, *key)

    def create_toolbox(self, run: int, restart: int = 0) -> Toolbox:
        """Create the toolbox for the batch of runs that starts with the index `run`."""
        kinds = [kind for kind in TOOLBOX_KINDS if kind in self.parts]
        components = {kind: self.copy_component(kind) for kind in kinds}
        rng = self.create_rng(ALGORITHM_STREAM, run, restart)
        return Toolbox(
            self.region,
            components,
            rng,
            self.problem.objectives,
            self.general.cache,
            len(self.fidelities),
            bool(self.general.lineage),
        )

    def copy_component(self, kind: str) -> Any:
        """Copy a component for one batch of runs, so that repeats share no state."""
        name, component = self.parts[kind]
        try:
            return copy.deepcopy(component, {id(self.problem.space): self.problem.space})
        except (TypeError, RuntimeError) as error:
            raise UserError(
                f"{kind}={name} cannot be copied for each repeat: {error}. Create the attribute "
                "that cannot be copied inside the method that uses it."
            ) from None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every resolved setting as nested JSON data, with secrets concealed."""
        return self.serialize_settings(_serialize_setting, changeable=True)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The settings that determine the results, by dotted key, with secrets concealed."""
        return flatten_settings(self.serialize_settings(_serialize_setting, changeable=False))

    def serialize_settings(
        self, serialize: Callable[[Any], Any], changeable: bool
    ) -> dict[str, Any]:
        """Return the settings as nested data.

        Args:
            serialize: Converts an option's value to JSON data.
            changeable: Whether to include the options that may change when a job is resumed.
        """

        def serialize_options(instance: Any, prefix: str) -> dict[str, Any]:
            values = {}
            for name, field in options.get_fields(instance).items():
                if changeable or not field.metadata.get("may_change"):
                    values[name] = serialize(getattr(instance, name))
                    expression = self.expressions.get(prefix + name)
                    if expression and _can_be_secret(instance, field, values[name]):
                        values[name] = conceal_setting(expression, values[name])
            return values

        components = {
            kind: {"name": name, **serialize_options(component, f"{kind}.")}
            for kind, (name, component) in self.parts.items()
        }
        return {
            **components,
            "budget": serialize_options(self.budget, "budget."),
            "limits": {name: dataclasses.asdict(limit) for name, limit in self.limits.items()},
            **serialize_options(self.general, ""),
        }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Hashes of the space, the data and installed plugins. The user's code is not included.

        A built-in component declares a `revision` instead, so that most upgrades change no hash.
        """
        hashes = dict(self.problem.fingerprints())
        for name, component in self.parts.values():
            package = type(component).__module__.partition(".")[0]
            if package in get_built_in_packages():
                if (revision := getattr(component, "revision", 1)) > 1:
                    hashes[f"source revision of {name}"] = str(revision)
            elif package != "__main__" and (
                is_evoarch_module(package)
                or not is_user_file(get_module_file(type(component).__module__))
            ):
                hashes[f"source of {package}"] = hash_source(package)
        return hashes


def _serialize_setting(value: Any) -> Any:
    return repr(value)[:10_000] if isinstance(value, Space) else to_setting_value(value)


def _can_be_secret(instance: Any, field: dataclasses.Field[Any], value: Any) -> bool:
    """Exclude the built-in numbers and enumerations, such as `seed`, which reports compute with."""
    if type(instance).__module__.partition(".")[0] not in get_built_in_packages():
        return True
    items = value if isinstance(value, list) else [value]
    is_numeric = all(isinstance(item, int | float | None) for item in items)
    return not is_numeric and "Literal[" not in str(field.type)
