"""Splits objects into their members, to compare them by content."""

import enum
import functools
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

ATOMIC_TYPES = (type(None), bool, int, float, complex, str, range, slice, type(...))

_OPAQUE_MODULES = (
    *("os", "logging", "threading", "multiprocessing", "concurrent", "asyncio", "queue", "socket"),
    *("tqdm", "rich", "wandb", "mlflow", "tensorboardX", "torch.utils.tensorboard"),
)
_OPAQUE_PREFIXES = tuple(f"{module}." for module in _OPAQUE_MODULES)

Members: TypeAlias = list[tuple[str, Any]]
"""Each value with the accessor that follows its owner's name, such as `.rate` or `['fold']`."""


def is_opaque(value: Any) -> bool:
    """Return whether `value` is a handle, such as a logger, of which only the type is compared."""
    return f"{type(value).__module__}.".startswith(_OPAQUE_PREFIXES)


def to_members(attributes: Mapping[str, Any]) -> Members:
    return [(f".{name}", attributes[name]) for name in sorted(attributes, key=str)]


def get_class_attributes(cls: type) -> dict[str, Any]:
    """Leave out the metadata that Python and libraries store on a class."""
    return {
        name: value
        for name, value in vars(cls).items()
        if name != "_abc_impl" and (not name.startswith("__") or isinstance(value, FunctionType))
    }


def get_closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is still empty
            values[name] = cell.cell_contents
    return values


def get_defaults(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def unwrap_callable(value: Any) -> Members | None:
    """Return the function and arguments of a partial, method, descriptor or decorator."""
    if isinstance(value, functools.partial):
        arguments = [(f".args[{index}]", argument) for index, argument in enumerate(value.args)]
        return [(".func", value.func), *arguments, *to_members(value.keywords)]
    if isinstance(value, MethodType):
        return [(".__func__", value.__func__), (".self", value.__self__)]
    if isinstance(value, property):
        return [(".fget", value.fget)]
    if isinstance(value, functools.cached_property):
        return [(".func", value.func)]
    if isinstance(value, staticmethod | classmethod):
        return [(".__func__", value.__func__)]
    if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return [(".__wrapped__", value.__wrapped__)]
    return None


def get_alternatives(wrapper: Any) -> list[Any]:
    """Return a property's setter, or the overloads of a `singledispatch` function."""
    if isinstance(wrapper, property):
        return [wrapper.fset] if wrapper.fset else []
    registry = getattr(wrapper, "__dict__", {}).get("registry")
    return list(registry.values()) if isinstance(registry, Mapping) else []


def get_pickled_state(value: Any, is_user_class: bool) -> Members | None:
    """Return what a pickle of `value` would hold, or None if it cannot be pickled.

    Args:
        is_user_class: Whether to add the attributes that the pickle leaves out.
    """
    if isinstance(value, enum.Enum):
        return [(".name", value.name), (".value", value.value)]
    if isinstance(value, ModuleType):
        return to_members({k: v for k, v in vars(value).items() if not k.startswith("_")})
    attributes = getattr(value, "__dict__", {}) if is_user_class else {}
    try:
        reduced = value.__reduce_ex__(5)
    except Exception:
        return to_members(attributes) or None
    if isinstance(reduced, str):
        return [(".name", reduced)]
    padded: list[Any] = [*reduced, None, None, None]
    _, arguments, state, items, pairs = padded[:5]
    is_slot_state = isinstance(state, tuple) and list(map(type, state))[1:] == [dict]
    if is_slot_state and hasattr(value, "__slots__"):
        state = (state[0] or {}) | state[1]
    named = state if isinstance(state, dict) and all(type(key) is str for key in state) else {}
    unnamed = [argument for argument in arguments if argument is not type(value)]
    if not named and state is not None:
        unnamed.append(state)
    unnamed += [*(items or ()), *(pairs or ())]
    return to_members(named | attributes) + ([("()", unnamed)] if unnamed else [])
