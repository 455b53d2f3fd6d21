"""Finds the settings of an OmegaConf config whose values come from `${oc.env:…}`.

OmegaConf is used only if the caller has imported it.
"""

import json
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from evoarch.support.secrets import EXPRESSION, redact_secrets, register_secret_variable


@dataclass(frozen=True)
class EnvironmentValue:
    """A setting's value that depends on an environment variable, with its interpolation."""

    value: Any = field(repr=False)
    expression: str


def unwrap_setting(setting: Any) -> Any:
    """Return the value of a setting that may be an `EnvironmentValue`."""
    return setting.value if isinstance(setting, EnvironmentValue) else setting


def register_config_secrets(config: Any) -> list[str]:
    """Register every variable that a config's interpolations name, and return those names."""
    from omegaconf import OmegaConf

    names = sorted(set(EXPRESSION.findall(str(OmegaConf.to_container(config)))))
    for name in names:
        register_secret_variable(name)
    return names


@contextmanager
def trace_environment(*, keep_expressions: bool = False) -> Iterator[list[str]]:
    """Yield the list of variables that `${oc.env:…}` reads, and register each as a secret.

    Args:
        keep_expressions: Whether the interpolation resolves to its own text instead of the value.
    """
    from omegaconf import OmegaConf
    from omegaconf.resolvers import oc

    names: list[str] = []

    def read_variable(name: str, *default: Any) -> str | None:
        if name in os.environ:
            names.append(name)
            register_secret_variable(name)
            if keep_expressions:
                return f"${{oc.env:{name}}}"
        return oc.env(name, *default)

    OmegaConf.register_new_resolver("oc.env", read_variable, replace=True)
    try:
        yield names
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def resolve_setting(node: Any, key: Any) -> Any:
    """Resolve `node[key]` to built-in types, as an `EnvironmentValue` if it reads a variable."""
    from omegaconf import OmegaConf

    with trace_environment() as names:
        value = node[key]
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
    if not names:
        return value
    unresolved: Any = OmegaConf.to_container(node)
    source = unresolved[key]
    expression = source if isinstance(source, str) else json.dumps(source, default=str)
    return EnvironmentValue(value, expression)


def _register_caller_secrets() -> None:
    """Register the variables of the configs that the callers hold, and may have resolved."""
    if omegaconf := sys.modules.get("omegaconf"):
        for frame, _ in traceback.walk_stack(sys._getframe()):
            for value in list(frame.f_locals.values()):
                if type(value) is omegaconf.DictConfig:
                    register_config_secrets(value)


def _mark_resolved_secret(setting: Any) -> Any:
    """Return an `EnvironmentValue` for a string or a list of strings that holds a secret."""
    items = setting if isinstance(setting, list | tuple) else [setting]
    if not all(isinstance(item, str) for item in items):
        return setting
    if (redacted := redact_secrets(setting)) == setting:
        return setting
    return EnvironmentValue(
        setting, redacted if isinstance(redacted, str) else json.dumps(redacted)
    )


def extract_expressions(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Unwrap each `EnvironmentValue`. Return the settings, and the expressions by dotted key."""
    expressions: dict[str, str] = {}

    def unwrap_entry(key: str, setting: Any) -> Any:
        if isinstance(setting, EnvironmentValue):
            option_names = setting.value if isinstance(setting.value, Mapping) else ()
            keys = [key, *(f"{key}.{name}" for name in option_names)]
            expressions.update(dict.fromkeys(keys, setting.expression))
        return unwrap_setting(setting)

    _register_caller_secrets()
    unwrapped = {}
    for key, setting in settings.items():
        if isinstance(setting, Mapping) and type(setting).__module__.startswith("omegaconf"):
            setting = {name: resolve_setting(setting, name) for name in setting}
        if isinstance(setting, dict):
            setting = {
                name: unwrap_entry(f"{key}.{name}", _mark_resolved_secret(item))
                for name, item in setting.items()
            }
        elif "." in key:
            setting = _mark_resolved_secret(setting)
        unwrapped[key] = unwrap_entry(key, setting)
    return unwrapped, expressions
