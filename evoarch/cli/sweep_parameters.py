"""Reads `hydra.sweeper.params` without putting values from the environment into overrides.

Overrides become directory names and designs, and Hydra logs and saves them.
"""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer
from hydra.errors import HydraException
from omegaconf import DictConfig

from evoarch.config.environment import trace_environment


def read_sweep_parameters(config: DictConfig, config_loader: Any) -> dict[str, str]:
    """Resolve each sweep, but leave an `${oc.env:…}` that gives text for the job to resolve."""
    parameters, sweeps = config.hydra.sweeper.get("params") or {}, {}
    for key in parameters:
        with trace_environment() as variable_names:
            sweeps[key] = str(parameters[key])
        if variable_names and not config_loader.get_group_options(key.lstrip("+")):
            with trace_environment(keep_expressions=True):
                deferred = str(parameters[key])
            if _can_defer(sweeps[key], deferred):
                sweeps[key] = deferred
    return sweeps


def _can_defer(resolved: str, deferred: str) -> bool:
    """Exclude a variable that holds a number, or several of the sweep's values."""
    resolved_values, deferred_values = _parse_values(resolved), _parse_values(deferred)
    if not (resolved_values and deferred_values):
        return bool(deferred_values)
    return len(resolved_values) == len(deferred_values) and all(
        value == other or isinstance(getattr(value, "text", value), str)
        for value, other in zip(resolved_values, deferred_values, strict=True)
    )


def _parse_values(sweep: str) -> list[Any]:
    """Return no values if the text is malformed."""
    try:
        override = OverridesParser.create().parse_override(f"key={sweep}")
        if override.is_choice_sweep():
            return list(override.sweep_iterator(Transformer.identity))
    except HydraException:
        return []
    return [override.value()]
