"""The wrapper that turns a function written for classic DEAP into a component class."""

import copy
import dataclasses
import functools
import inspect
import pkgutil
import random
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from evoarch import options
from evoarch.errors import UserError
from evoarch.identity.sources import prefer_folder


class FunctionComponent:
    """A component whose options are the parameters of a function.

    Attributes:
        kind: The kind of component, such as "mutation".
        inputs: The number of leading positional parameters, which are not options.
        inferred_parameters: Parameters that need no default, because the component sets them.
        function: The wrapped function.
    """

    kind: ClassVar[str]
    inputs: ClassVar[int]
    inferred_parameters: ClassVar[tuple[str, ...]] = ()
    function: ClassVar[Callable[..., Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        return _create_blank_instance, (cls.__base__, cls.function, cls.__name__), vars(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate


def wrap_function(
    base: type[FunctionComponent], function: Callable[..., Any] | str, name: str = ""
) -> type:
    """Create a dataclass that derives from `base` and has an option for each parameter.

    Args:
        base: The adapter class for the kind of component.
        function: The function, or its dotted path. The module may be in the current directory.
        name: The class name. The default is the function's dotted path.

    Raises:
        UserError: If `function` cannot be imported, or takes too few arguments.
    """
    if isinstance(function, str):
        name, function = function, _import_function(base.kind, function)
    unwrapped: Any = function
    while isinstance(unwrapped, functools.partial):
        unwrapped = unwrapped.func
    module = unwrapped.__module__
    function_name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
    name = name or (function_name if module == "__main__" else f"{module}.{function_name}")
    try:
        signature = inspect.signature(function)
        input_names = signature.bind_partial(*[None] * base.inputs).arguments
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{base.kind}={name} must be a function of at least {base.inputs} argument"
            f"{'s' if base.inputs > 1 else ''}, as in DEAP: {error}."
        ) from None
    fields = [
        (parameter.name, Any, _create_field(parameter, base, name))
        for parameter in signature.parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and parameter.name not in input_names
    ]
    cls = dataclasses.make_dataclass(name, fields, bases=(base,))
    cls.__module__, cls.function = module, staticmethod(function)  # type: ignore[attr-defined]
    return cls


def _create_field(parameter: inspect.Parameter, base: type[FunctionComponent], name: str) -> Any:
    if parameter.default is not parameter.empty:
        get_default = functools.partial(getattr, parameter, "default")  # it may be mutable
        return dataclasses.field(default_factory=get_default, kw_only=True)
    default = None if parameter.name in base.inferred_parameters else options.REQUIRED
    return options.option(default, f"see {name}")


def _import_function(kind: str, path: str) -> Callable[..., Any]:
    package = path.replace(":", ".").partition(".")[0]
    if Path(f"{package}.py").is_file() or any(Path(package).glob("*.py")):
        prefer_folder(Path.cwd())
    try:
        function = pkgutil.resolve_name(path)
    except Exception as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        raise UserError(f"{kind}={path} is not a function that can be imported: {cause}") from None
    if not callable(function):
        raise UserError(f"{kind}={path} is not a function, but {function!r:.100}.")
    return function


def _create_blank_instance(
    base: type[FunctionComponent], function: Callable[..., Any], name: str
) -> Any:
    return object.__new__(wrap_function(base, function, name))


class GlobalGenerators:
    """A reusable context that gives `random` and `numpy.random`, which DEAP uses, private states.

    The states are seeded on first entry, and are kept from one entry to the next.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._inactive_states: Any = None

    def __enter__(self) -> None:
        is_first_entry = self._inactive_states is None
        self._swap_states()
        if is_first_entry:
            random.seed(self._seed)
            np.random.seed(self._seed)

    def __exit__(self, *exception_info: object) -> None:
        self._swap_states()

    def _swap_states(self) -> None:
        current_states = random.getstate(), np.random.get_state()
        if self._inactive_states:
            random.setstate(self._inactive_states[0])
            np.random.set_state(self._inactive_states[1])
        self._inactive_states = current_states
