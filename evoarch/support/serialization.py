"""Pickles users' objects for workers, which never run the user's script."""

import dataclasses
import functools
import io
import marshal
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from evoarch.errors import UserError

_CACHED_FUNCTION_TYPE = type(functools.cache(id))
_DATACLASS_MARKERS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses"
}
"""Dataclasses compare these by identity, and cloudpickle copies some or, before 3.0, all."""


class _Pickler(cloudpickle.Pickler):
    """Collects the script's functions and classes, which it pickles by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.script_definitions: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, FunctionType | type | _CACHED_FUNCTION_TYPE)
            and value.__module__ == "__main__"
        ):
            self.script_definitions.append(value)
            if isinstance(
                value, _CACHED_FUNCTION_TYPE
            ):  # often a data loader; it would be looked up by name
                return _rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
        elif isinstance(value, FunctionType | type) and _is_unimportable(value.__module__):
            cloudpickle.register_pickle_by_value(sys.modules[value.__module__])
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if id(value) in _DATACLASS_MARKERS:
            return getattr, (dataclasses, _DATACLASS_MARKERS[id(value)])
        if type(value) is functools.cached_property:  # it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


@functools.cache
def _is_unimportable(module: str) -> bool:
    """Return whether a worker's `import` would not find it. Workers load local plugins."""
    package = str(module).partition(".")[0]
    if package.startswith("evoarch_local_") or not getattr(
        sys.modules.get(module), "__file__", None
    ):
        return False
    return not any(finder.find_spec(package, None) for finder in sys.meta_path)


def _rebuild_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def serialize_object(value: Any, extra_definitions: Sequence[Any] = ()) -> bytes:
    """Pickle `value`, and those of the script's `extra_definitions` that can be pickled."""
    pickler = _Pickler(buffer := io.BytesIO())
    try:
        pickler.dump(value)
    except (TypeError, pickle.PicklingError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"The job cannot be sent to a worker: {error}. Make such an object where it is used, "
            "or name the objective as module:function."
        ) from None
    pickler.dump(_index_definitions(pickler.script_definitions))
    pickler.dump(
        [
            definition
            for definition in extra_definitions
            if definition not in pickler.script_definitions and can_pickle(definition)
        ]
    )
    pickler.dump(_index_definitions(pickler.script_definitions))
    return buffer.getvalue()


def can_pickle(value: Any) -> bool:
    try:
        _Pickler(io.BytesIO()).dump(value)
    except Exception:
        return False
    return True


def _index_definitions(definitions: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    definition_ids, script = set(map(id, definitions)), vars(sys.modules["__main__"])
    functions = [value for value in definitions if isinstance(value, FunctionType)]
    return {name: value for name, value in script.items() if id(value) in definition_ids}, functions


def deserialize_object(data: bytes) -> Any:
    """Unpickle in a worker, and bind the script's definitions in its `__main__`.

    They can then be pickled again, into a checkpoint or for a process pool.
    """
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value, (definitions_by_name, functions) = unpickler.load(), unpickler.load()
    with suppress(Exception):
        _, (definitions_by_name, functions) = unpickler.load(), unpickler.load()
    vars(sys.modules["__main__"]).update(definitions_by_name)
    for function in functions:
        if function.__globals__.get("__name__") == "__main__":
            function.__globals__.update(definitions_by_name | function.__globals__)
    return value
