"""Resolves a composed config to settings. An interpolation may refer to a default or a preset."""

import copy
import functools
import operator
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf, flag_override
from omegaconf.errors import InterpolationKeyError, InterpolationToMissingValueError

from evoarch.config.environment import resolve_setting
from evoarch.config.settings import resolve_job
from evoarch.errors import UserError
from evoarch.support.secrets import encode_secrets

MAX_ITERATIONS = 10
"""Resolution iterates, since defaults depend on settings that may in turn refer to defaults."""

KeyPath = tuple[str, ...]


def get_unresolved_settings(config: DictConfig) -> dict[str, Any]:
    """Return the job's settings with their interpolations as they were written."""
    values: Any = OmegaConf.to_container(config)
    return {key: value for key, value in values.items() if key not in ("hydra", "report")}


def resolve_settings(config: DictConfig) -> dict[str, Any]:
    """Return the settings for `resolve_job`. One that reads a variable is an `EnvironmentValue`.

    Raises:
        UserError: If an interpolation refers to a setting that has no value.
    """
    if "${" not in str(settings := get_unresolved_settings(config)):
        return settings
    settings, unresolved = _resolve_with_defaults(config, {})
    for _ in range(MAX_ITERATIONS if unresolved else 0):
        previous = settings
        defaults = resolve_job(previous, needs_budget=False).settings
        settings, unresolved = _resolve_with_defaults(config, defaults)
        if settings == previous:
            break
    for key, expression in unresolved.items():
        raise UserError(f"{key}={expression} refers to a setting that has no value here.")
    return settings


def to_config_value(path: Path) -> str:
    """Return the text that resolves to `path`, with expressions in place of secrets."""
    escaped = str(path).replace("${", r"\${")
    return encode_secrets(escaped).replace("${secret:", "${oc.env:")


def _resolve_with_defaults(
    config: DictConfig, defaults: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the settings, and by dotted key the interpolations that refer to an unset one."""
    settings, unresolved = get_unresolved_settings(config), {}
    completed_config = _fill_defaults(config, settings, defaults)
    for path, parent in _iterate_leaves(settings):
        if "${" in str(expression := parent[path[-1]]):
            node = functools.reduce(operator.getitem, path[:-1], completed_config)
            try:
                parent[path[-1]] = resolve_setting(node, path[-1])
            except (InterpolationToMissingValueError, InterpolationKeyError):
                parent[path[-1]], unresolved[".".join(path)] = None, expression
    return settings, unresolved


def _fill_defaults(
    config: DictConfig, settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> DictConfig:
    """Copy the config, replacing each unset value by its default or else by `MISSING`."""
    given = {path: parent[path[-1]] for path, parent in _iterate_leaves(settings)}
    replacements = {path: MISSING for path, value in given.items() if value is None}
    for path, parent in _iterate_leaves(defaults):
        is_given = any(given.get(path[:end]) is not None for end in range(1, len(path) + 1))
        if not is_given and parent[path[-1]] is not None:
            replacements[path] = copy.deepcopy(parent[path[-1]])
    config = copy.deepcopy(config)
    with flag_override(config, ["struct", "readonly"], False):
        for path, value in replacements.items():
            OmegaConf.update(config, ".".join(path), value, merge=False, force_add=True)
    return config


def _iterate_leaves(settings: Any, prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each setting's path and the dict that holds it. An option that is a dict is a leaf."""
    for key, value in settings.items():
        if isinstance(value, dict) and not prefix:
            yield from _iterate_leaves(value, (key,))
        else:
            yield (*prefix, key), settings
