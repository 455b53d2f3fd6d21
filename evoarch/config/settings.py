"""Resolves the user's settings to a job: applies presets, builds components and validates."""

import copy
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evoarch import options
from evoarch.algorithm import BaseAlgorithm, Study
from evoarch.budget import MAIN_LIMITS, Budget
from evoarch.config.environment import extract_expressions
from evoarch.config.job import Component, GeneralSettings, Job
from evoarch.config.registry import (
    FUNCTION_COMPONENTS,
    KINDS,
    TOOLBOX_KINDS,
    Registry,
    get_base_class_name,
    get_registry,
)
from evoarch.errors import UserError, unknown
from evoarch.operators import Operator, Surrogate
from evoarch.problem import Presets
from evoarch.spaces.region import Limit
from evoarch.spaces.space import Space
from evoarch.support.secrets import redact_secrets, reveal_setting
from evoarch.toolboxes.functions import wrap_function
from evoarch.training.cloning import CloningAlgorithm

KEYS = (*KINDS, "budget", "limits", *options.get_fields(GeneralSettings))


def resolve_job(settings: Mapping[str, Any], *, needs_budget: bool = True) -> Job:
    """Build and validate the job that the settings describe.

    Args:
        settings: Values by nested or dotted key; None selects the default. A component is given as
            a name, a mapping of `name` and options, a class, an instance, or a DEAP function.
        needs_budget: Whether a search without any budget is an error.

    Raises:
        UserError: If a setting is unknown, invalid, or would be ignored.
    """
    settings, expressions = extract_expressions(settings)
    try:
        return _create_job(_expand_dotted_keys(settings), expressions, needs_budget)
    except UserError as error:
        error.args = redact_secrets(error.args)
        raise


def _create_job(given: Mapping[str, Any], expressions: dict[str, str], needs_budget: bool) -> Job:
    for key in given:
        if key not in KEYS:
            raise unknown("setting", key, KEYS)
    general = {key: given[key] for key in options.get_fields(GeneralSettings) if key in given}
    registry = get_registry(options.create_instance(GeneralSettings, general, "").plugins)
    problem = _create_component(
        registry, "problem", given, registry.get("default", "problem"), Presets()
    )
    if problem.value.requires_training:
        if "problem.space" in expressions:
            _reject_secret_choices(given["problem"]["space"], expressions["problem.space"])
        problem.value.setup(registry.spaces)
    if not isinstance(getattr(problem.value, "space", None), Space):
        raise UserError(f"problem={problem.name} has no `space` that is an evoarch.Space.")
    names = [objective.name for objective in problem.value.objectives]
    if not names or len(set(names)) < len(names):
        raise UserError(f"There must be at least one objective, each named once, not {names}.")
    presets = problem.value.presets
    components = {"problem": problem, **_create_method_components(registry, given, presets)}
    if problem.value.has_curves and "algorithm" in components:
        default = presets.parts.get("stopping") or registry.get("default", "stopping")
        if isinstance(components["algorithm"].value, CloningAlgorithm):
            default = "none"
        components["stopping"] = _create_component(registry, "stopping", given, default, presets)
    elif "stopping" in given or "steps" in options.convert_value(
        given.get("budget", {}), dict[str, Any], "budget"
    ):
        name = "stopping" if "stopping" in given else "budget.steps"
        raise UserError(f"Without learning curves, problem={problem.name} would ignore {name}.")
    job = Job(
        parts=components,
        budget=_create_budget(given.get("budget", {}), presets.budget),
        limits=_create_limits(given.get("limits", {}), presets.limits),
        general=options.create_instance(
            GeneralSettings, {"cache": presets.cache, "history": presets.history, **general}, ""
        ),
        expressions=expressions,
    )
    for component in components.values():
        if isinstance(component.value, Operator | Surrogate):
            component.value.setup(job.problem.space)
    if isinstance(job.method, Study):
        if given.keys() & {"budget", "cache", "history", "lineage"} or job.uses_trial_loop:
            raise UserError(
                "A study does not search, so it takes no budget, cache, history or trials."
            )
        job = dataclasses.replace(job, budget=Budget())
    else:
        _check_search(job, job.method, needs_budget)
    job.method.check(job.create_toolbox(0))
    return job


def build_problem(settings: Mapping[str, Any]) -> Any:
    """Build only the problem that the settings describe."""
    given = _expand_dotted_keys(settings)
    registry = get_registry(options.convert_value(given.get("plugins", []), list[str], "plugins"))
    return _create_component(registry, "problem", given, None, Presets()).value


def build_component(kind: str, stored: Mapping[str, Any], plugins: Sequence[str] = ()) -> Any:
    """Rebuild a component from stored settings. It must be registered: those name no code."""
    registry = get_registry(plugins)
    keys = [key for key in stored if key.partition(".")[0] == kind]
    given = _expand_dotted_keys({key: reveal_setting(stored[key]) for key in keys})
    entry = registry.entries[kind].get(given.get(kind, {}).get("name"))
    if entry is None or getattr(entry.value, "requires_training", False):
        raise UserError(f"The stored {kind} cannot be rebuilt from its settings.")
    return _create_component(registry, kind, given, None, Presets()).value


def build_function_settings(
    objective: Any, space: Any, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Build the settings for a user-defined objective, moving its options under `problem`."""
    name = get_registry().get("default", "own problem")
    option_fields = options.get_fields(get_registry().get("problem", name))
    if "problem" in settings:
        raise UserError("Give an objective and a space, or a problem, but not both.")
    for key in settings:
        if key.partition(".")[0] not in (*KEYS, *option_fields):
            raise unknown("setting", key, (*KEYS, *option_fields))
    values = {"name": name, "objective": objective, "space": space}
    values |= {key: value for key, value in settings.items() if key in option_fields}
    return {"problem": values} | {
        key: value for key, value in settings.items() if key not in option_fields
    }


def _reject_secret_choices(declaration: Any, expression: str) -> None:
    """Raise if a gene's values include text from the environment, since designs are stored."""
    if not isinstance(declaration, Mapping | list):
        return
    for item in declaration.values() if isinstance(declaration, Mapping) else declaration:
        _reject_secret_choices(item, expression)
        is_text = isinstance(item, str) and not re.fullmatch(r"[-+.\de]{1,7}", item)
        if is_text and redact_secrets(item) != item:
            raise UserError(
                f"problem.space={expression} takes a gene's value from an environment variable, "
                "but every design is stored in the results. Move the interpolation to "
                "problem.command, or read the variable in your function."
            )


def _expand_dotted_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted_key, value in settings.items():
        key, *subkeys = dotted_key.split(".")
        if key in KINDS and not subkeys and not isinstance(value, Mapping):
            value = {"name": value}
        for name in reversed(subkeys):
            value = {name: value}
        if isinstance(value, Mapping):
            values = {name: item for name, item in value.items() if item is not None}
            value = _merge_settings(nested.get(key), values) or None
        if value is not None:
            nested[key] = value
    return nested


def _merge_settings(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _merge_settings(old.get(key), value) for key, value in new.items()}}


def _create_method_components(
    registry: Registry, given: Mapping[str, Any], presets: Presets
) -> dict[str, Component]:
    """Create the algorithm or study, and the components that it uses."""
    if "study" in given and "algorithm" in given:
        raise UserError("Name an algorithm or a study, not both.")
    kind = "study" if "study" in given else "algorithm"
    default = presets.parts.get(kind) or registry.get("default", "algorithm")
    method = _create_component(registry, kind, given, default, presets)
    components, uses = {kind: method}, dict(method.value.uses)
    for used_kind in TOOLBOX_KINDS:
        if used_kind in given and used_kind not in uses:
            raise UserError(
                f"{kind}={method.name} uses no {used_kind}, so it would ignore that setting. "
                f"It uses: {', '.join(uses) or 'no other component'}."
            )
        if used_kind in given or uses.get(used_kind):
            name = (
                registry.get("default", used_kind)
                if uses[used_kind] == "default"
                else uses[used_kind]
            )
            name = presets.parts.get(f"{method.name}.{used_kind}") or presets.parts.get(
                used_kind, name
            )
            components[used_kind] = _create_component(registry, used_kind, given, name, presets)
            for dependency, name in getattr(components[used_kind].value, "uses", {}).items():
                uses[dependency] = uses.get(dependency) or name
    return components


def _create_component(
    registry: Registry, kind: str, given: Mapping[str, Any], default: str | None, presets: Presets
) -> Component:
    values = dict(given.get(kind, {}))
    choice = values.pop("name", default)
    if choice is None:
        raise UserError(f"Options of a {kind} are set, but none is named: add {kind}=NAME.")
    cls = registry.get(kind, choice) if isinstance(choice, str) else choice
    if isinstance(choice, KINDS[kind]):
        cls, values = type(choice), options.get_values(choice) | values
    elif (
        kind in FUNCTION_COMPONENTS and callable(choice) and not isinstance(choice, type | Operator)
    ):
        cls = wrap_function(FUNCTION_COMPONENTS[kind], choice)
    if not (isinstance(cls, type) and issubclass(cls, KINDS[kind])):
        raise UserError(
            f"{kind} must be a name or an evoarch.{get_base_class_name(kind)}: {choice!r}."
        )
    name = registry.get_component_name(kind, cls)
    if isinstance(choice, KINDS[kind]) and not dataclasses.is_dataclass(choice) and not values:
        return Component(name, copy.copy(choice))
    class_defaults = cls.defaults(given.keys()) if issubclass(cls, BaseAlgorithm | Study) else {}
    return Component(
        name,
        options.create_instance(
            cls, {**class_defaults, **presets.options.get(name, {}), **values}, kind, name
        ),
    )


def _create_budget(given: Any, preset: Budget) -> Budget:
    given = options.convert_value(given, dict[str, Any], "budget")
    if any(name in given for name in MAIN_LIMITS):
        preset = Budget()
    return options.create_instance(Budget, options.get_values(preset) | given, "budget")


def _create_limits(given: Any, preset: Mapping[str, Any]) -> dict[str, Limit]:
    limits = {**preset, **options.convert_value(given, dict[str, Any], "limits")}
    return {
        name: options.create_instance(
            Limit, bounds if isinstance(bounds, Mapping) else {"max": bounds}, f"limits.{name}"
        )
        for name, bounds in limits.items()
    }


def _check_search(job: Job, algorithm: BaseAlgorithm, needs_budget: bool) -> None:
    if needs_budget and job.budget == Budget():
        raise UserError(
            "This problem has no preset budget. State one, such as budget.evaluations=50 "
            "(or budget.cost, budget.seconds, budget.target)."
        )
    if len(job.problem.objectives) > 1:
        if not algorithm.multi_objective:
            entries = job.registry.entries["algorithm"]
            supported = ", ".join(name for name, e in entries.items() if e.value.multi_objective)
            name = job.parts["algorithm"].name
            raise UserError(f"algorithm={name} takes one objective. For several, use {supported}.")
        if job.general.history != "all":
            raise UserError("A Pareto front is read from the history, so it needs history=all.")
    if job.general.lineage and job.general.history == "none":
        raise UserError("lineage adds columns to the history, so it needs history=all.")
    _check_trials(job, algorithm)
    if job.region.architectures is not None and not len(job.region.architectures):
        raise UserError(f"No design of the space satisfies {job.region.cause}.")


def _check_trials(job: Job, algorithm: BaseAlgorithm) -> None:
    if job.general.simulated_workers and job.problem.requires_training:
        raise UserError("simulated_workers is for benchmarks. For real trainings, use workers.")
    if isinstance(algorithm, CloningAlgorithm):
        setting = f"algorithm={job.parts['algorithm'].name}"
        if not job.problem.requires_training:
            raise UserError(f"{setting} clones real trainings, so it cannot search a benchmark.")
        if job.parts["stopping"].name != "none":
            raise UserError(f"{setting} replaces poor trials itself. Remove the stopping setting.")
    fidelities = job.fidelities
    numbers = all(isinstance(value, int | float) for value in fidelities)
    if len(set(map(repr, fidelities))) < len(fidelities) or (
        numbers and sorted(fidelities) != fidelities
    ):
        raise UserError(
            f"problem.fidelities must rise from the lowest to the highest, not {fidelities}."
        )
    if len(fidelities) > 1 and not algorithm.multi_fidelity:
        entries = job.registry.entries["algorithm"]
        supported = ", ".join(name for name, entry in entries.items() if entry.value.multi_fidelity)
        raise UserError(
            f"algorithm={job.parts['algorithm'].name} trains only at the highest fidelity, "
            f"so it would ignore problem.fidelities. Use {supported}."
        )
