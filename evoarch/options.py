"""The options of components, which are declared, validated and documented as dataclass fields."""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Mapping, MutableSequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

from evoarch.errors import UserError, unknown

__all__ = ["REQUIRED"]

T = TypeVar("T")

REQUIRED: Any = dataclasses.MISSING
"""The `default` of an option that the user must set."""


def option(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    may_change: bool = False,
) -> Any:
    """Declare an option of a component, as a keyword-only dataclass field.

    Args:
        default: The default value, or `evoarch.options.REQUIRED`. A list or a dict is copied for
            each instance.
        help: The description that `evoarch plugins` shows.
        low: The smallest allowed value, or None.
        high: The largest allowed value, or None.
        may_change: Whether a stored search may be resumed with another value, as with a timeout.

    Returns:
        The field. Values are converted to its annotated type and checked against the range.
    """
    metadata = {"help": help, "low": low, "high": high, "may_change": may_change}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata, kw_only=True)
    return dataclasses.field(default=default, metadata=metadata, kw_only=True)


def get_fields(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the option fields of a dataclass or its instance by name, or none for other
    objects."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: field for field in fields if field.init}


def get_values(component: Any) -> dict[str, Any]:
    """Return the value of each option of `component`, by name."""
    return {name: getattr(component, name) for name in get_fields(component)}


def get_default(field: dataclasses.Field[Any]) -> Any:
    """Return the default value of `field`, which is `REQUIRED` if it has none."""
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def create_instance(
    cls: Callable[..., T], given: Mapping[str, Any], key: str, owner: str = ""
) -> T:
    """Validate and convert options, and create an instance with them.

    Args:
        cls: A dataclass.
        given: The options that the user set.
        key: The key of the component in the settings, for error messages.
        owner: The name of the component for error messages. The default is `key`.

    Raises:
        UserError: If an option is unknown, missing, of the wrong type or out of range.
    """
    fields = get_fields(cls)
    prefix = f"{key}." if key else ""
    for name in given:
        if name not in fields:
            raise unknown(f"{owner or key} option".strip(), name, fields)
    for name, field in fields.items():
        if name not in given and get_default(field) is REQUIRED:
            help = field.metadata.get("help", "it has no default")
            raise UserError(f"{prefix}{name} must be given: {help}.")
    arguments = {}
    for name, value in given.items():
        value = _to_builtin_containers(value)
        arguments[name] = convert_value(value, _get_type_hint(cls, name), prefix + name)
        _check_range(arguments[name], fields[name].metadata, prefix + name)
    return cls(**arguments)


def _to_builtin_containers(value: Any) -> Any:
    """Replace containers such as OmegaConf's with dicts and lists, recursively."""
    if isinstance(value, Mapping) and not hasattr(value, "to_serialized_dict"):
        return {key: _to_builtin_containers(item) for key, item in value.items()}
    return list(map(_to_builtin_containers, value)) if isinstance(value, MutableSequence) else value


@functools.cache
def _get_type_hint(cls: Any, name: str) -> Any:
    """Resolve one annotation, because the others may name types that are not imported at run
    time."""
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    holder = types.SimpleNamespace(__annotations__={name: inspect.get_annotations(owner)[name]})
    module_globals = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    return typing.get_type_hints(holder, module_globals)[name]


def convert_value(value: Any, hint: Any, key: str) -> Any:
    """Convert `value` to the type `hint` if no information is lost, as from `1e3` to an int.

    Raises:
        UserError: If it cannot be converted. The message names `key`.
    """
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        *others, last = (argument for argument in arguments if argument is not type(None))
        for argument in others:
            with suppress(UserError):
                return convert_value(value, argument, key)
        return convert_value(value, last, key)
    if origin is Literal:
        if value not in arguments:
            raise unknown(f"value of {key}", value, map(str, arguments))
        return value
    if origin is list:
        value = value.tolist() if hasattr(value, "tolist") else value
        items = value if isinstance(value, list | tuple | range) else [value]
        return [convert_value(item, arguments[0], key) for item in items]
    if origin is dict and not isinstance(value, Mapping):
        raise UserError(f"{key} must be a mapping, such as {key}.NAME=VALUE, not {value!r}.")
    if hint in (int, float):
        return _convert_number(value, hint, key)
    if hint is bool and not isinstance(value, bool):
        raise UserError(f"{key} must be true or false, not {value!r}.")
    if hint is str:
        if isinstance(value, bool) or not isinstance(value, str | os.PathLike | numbers.Real):
            raise UserError(f"{key} must be text, not {value!r}.")
        return str(value)
    return value


def _convert_number(value: Any, number_type: type, key: str) -> float:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return number_type(value)
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with suppress(ValueError):
            number = float(value)
            if math.isfinite(number) and (number_type is float or number.is_integer()):
                return number_type(number)
    expected = "a whole number" if number_type is int else "a finite number"
    raise UserError(f"{key} must be {expected}, not {value!r}.")


def _check_range(value: Any, metadata: Mapping[str, Any], key: str) -> None:
    low, high = metadata.get("low"), metadata.get("high")
    for number in value if isinstance(value, list) else [value]:
        if not isinstance(number, int | float):
            continue
        if low is not None and number < low:
            raise UserError(f"{key} must be at least {low:,}, not {number}.")
        if high is not None and number > high:
            raise UserError(f"{key} must be at most {high:,}, not {number}.")
