"""Hashes of any object's content that are the same in every process."""

import itertools
import marshal
import os
import pickle
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from evoarch.identity.buffers import (
    ArrayHashCache,
    find_mapped_file,
    hash_array,
    hash_chunks,
    hash_sample,
    to_arrays,
)
from evoarch.identity.bytecode import AccessPath, CodeSummary, summarize_code
from evoarch.identity.members import (
    ATOMIC_TYPES,
    Members,
    get_alternatives,
    get_class_attributes,
    get_closure,
    get_defaults,
    get_pickled_state,
    is_opaque,
    to_members,
    unwrap_callable,
)
from evoarch.identity.sources import get_module_file, is_evoarch_module, is_user_file

MAX_DEPTH = 60
"""An object that is nested more deeply is hashed in a separate pass, to bound the recursion."""

BATCH_SIZE = 256
MAX_PATH_LENGTH = 500


class ContentHasher:
    """Hashes objects, and collects the user's code and the strings that it finds in them.

    A function's global variables are not a part of its hash: `Snapshot` adds them.
    """

    def __init__(self, cache: ArrayHashCache | None = None, user_package: str = "") -> None:
        """`user_package` counts as the user's code even if it is installed."""
        self.functions: dict[FunctionType, CodeSummary] = {}
        self.classes: dict[type, None] = {}
        self.modules: dict[str, bool] = {}
        """Whether each module that was found is the user's."""

        self.module_values: dict[tuple[str, str], Any] = {}
        """What the user's code reads from the user's modules, by module and name."""

        self.strings: set[str] = set()
        """The strings that may name a path or an environment variable."""

        self.alternatives: list[Any] = []
        """The setters and overloads of the callables that were found."""

        self.has_unpicklable = False
        self._cache = ArrayHashCache() if cache is None else cache
        self._user_package = user_package
        self._hashes_by_id: dict[int, tuple[Any, str]] = {}
        self._deferred: deque[Any] = deque()

    def __call__(self, value: Any) -> str:
        hashes = [self._hash_value(value, 0)]
        while self._deferred:
            hashes.append(self._hash_value(self._deferred.popleft(), 0))
        return hash_chunks(*hashes) if len(hashes) > 1 else hashes[0]

    def is_user_module(self, module: str | None) -> bool:
        name = module or "__main__"  # code from `exec` has no module
        if name not in self.modules:
            is_named = name == "__main__" or name.partition(".")[0] == self._user_package
            self.modules[name] = not is_evoarch_module(name) and (
                is_named or is_user_file(get_module_file(name))
            )
        return self.modules[name]

    def split_value(self, value: Any) -> tuple[str, Members]:
        """Return the kind of `value`, and its members."""
        is_function = isinstance(value, FunctionType)
        if is_function and self.is_user_module(value.__globals__.get("__name__")):
            return "code", self._split_function(value)
        if (wrapped := unwrap_callable(value)) is not None:
            self.alternatives += [f for f in get_alternatives(value) if f not in self.alternatives]
            return "wrapper", wrapped
        if is_function:
            return self.get_type_name(value), to_members(get_closure(value))
        if isinstance(value, ModuleType):
            is_users = self.is_user_module(value.__name__)
            return value.__name__, (is_users and get_pickled_state(value, True)) or []
        if isinstance(value, type):
            if not self.is_user_module(value.__module__):
                return self.get_type_name(value), []
            self.classes[value] = None
            attributes = to_members(get_class_attributes(value))
            return "class", [(".__bases__", value.__bases__), *attributes]
        if is_opaque(value):
            return self.get_type_name(type(value)), []
        return self._split_instance(value)

    def get_type_name(self, definition: Any) -> str:
        """Name a class or function. Of evoarch's, only public names count, which never change."""
        module, name = (getattr(definition, key, "") for key in ("__module__", "__qualname__"))
        if is_evoarch_module(str(module)):
            return f"evoarch.{name if name in sys.modules['evoarch'].__all__ else ''}"
        return f"{module}.{name}"

    def hash_numeric_array(self, array: np.ndarray) -> str:
        if mapped := find_mapped_file(array):
            self.strings.add(mapped[0])
            return hash_chunks(str(mapped[1]), hash_sample(array, 64))
        return hash_array(array, self._cache)

    def select_members(self, name: str, value: Any, paths: Iterable[AccessPath]) -> Members:
        """Return the members of a variable that code reads.

        A function that reads only `args.dataset` does not depend on `args.evaluations`.
        """
        selected = {}
        for path in paths:
            expression, member = name, value
            for operator, key in path:
                container = member if operator == "[]" else self._get_attributes(member)
                if not isinstance(container, dict) or key not in container:
                    break
                if isinstance(member, ModuleType):
                    self.module_values[member.__name__, key] = container[key]
                expression += f".{key}" if operator == "." else f"[{key!r}]"
                member = container[key]
            selected[expression] = member
        return sorted(selected.items(), key=lambda pair: pair[0])

    def _get_attributes(self, value: Any) -> Any:
        """Return the attributes that hold a value directly, without a property or a method."""
        if isinstance(value, ModuleType):
            return vars(value) if self.is_user_module(value.__name__) else None
        return None if callable(value) or is_opaque(value) else getattr(value, "__dict__", None)

    def _split_function(self, function: FunctionType) -> Members:
        summary = self.functions[function] = summarize_code(function.__code__)
        members = to_members(get_defaults(function) | vars(function))
        for name, value in get_closure(function).items():
            paths = summary.reads.get(("closure", name), [()])
            members += self.select_members(f".{name}", value, paths)
        return [(" (code)", summary.hash), *members]

    def _split_instance(self, value: Any) -> tuple[str, Members]:
        is_users = self.is_user_module(type(value).__module__)
        members: Members = [(".__class__", type(value))] if is_users else []
        if isinstance(value, Mapping | list | tuple | deque) and (split := _split_container(value)):
            members += to_members(getattr(value, "__dict__", {})) if is_users else []
            return split[0], members + split[1]
        if type(value).__name__ == "LazyFrame":  # Polars pickles its query plan as bytes
            with suppress(Exception):
                self.strings.update(re.findall(r"SCAN \[([^,\]]+)", value.explain(optimized=False)))
        state = get_pickled_state(value, is_users)
        self.has_unpicklable |= state is None
        return self.get_type_name(type(value)), members + (state or [])

    def _hash_value(self, value: Any, depth: int) -> str:
        if type(value) in ATOMIC_TYPES:
            if type(value) is str and len(value) < MAX_PATH_LENGTH:
                self.strings.add(value)
            return hash_chunks(hex(value) if type(value) is int else repr(value))
        if id(value) not in self._hashes_by_id:
            if depth > MAX_DEPTH:
                self._deferred.append(value)
                return "deeper"
            # The value is kept alive, so that its id is not reused.
            self._hashes_by_id[id(value)] = value, "circular"
            self._hashes_by_id[id(value)] = value, self._compute_hash(value, depth + 1)
        return self._hashes_by_id[id(value)][1]

    def _compute_hash(self, value: Any, depth: int) -> str:
        if isinstance(value, np.ndarray | np.generic):
            array, mask = np.asarray(value), getattr(value, "mask", None)
            if array.dtype.hasobject:
                items = array.ravel().tolist()
                return hash_chunks(str(array.shape), *self._hash_items(items, depth))
            return hash_chunks(self.hash_numeric_array(array), self._hash_value(mask, depth))
        if isinstance(value, bytes | bytearray | memoryview | pickle.PickleBuffer):
            return hash_array(np.asarray(memoryview(value)), self._cache)
        if isinstance(value, set | frozenset):
            return hash_chunks("set", *sorted(self._hash_value(item, depth) for item in value))
        if type(value) in (list, tuple, dict):
            items = list(value.items()) if type(value) is dict else value
            return hash_chunks(type(value).__name__, *self._hash_items(items, depth))
        with suppress(TypeError, RuntimeError):  # a tensor without values
            if (arrays := to_arrays(value)) is not None:
                return hash_chunks(*(self._compute_hash(array, depth) for array in arrays))
        strings = self.strings
        if isinstance(value, PurePath):  # its components are no paths of their own
            strings.add(str(value))
            self.strings = set()
        kind, members = self.split_value(value)
        hashes = [name + self._hash_value(member, depth) for name, member in members]
        self.strings = strings
        return hash_chunks(kind, *hashes)

    def _hash_items(self, items: Any, depth: int) -> Iterator[str]:
        """Hash long sequences of primitive values, such as strings, in batches."""
        for start in range(0, len(items), BATCH_SIZE):
            batch = items[start : start + BATCH_SIZE]
            if len(batch) == BATCH_SIZE and _is_primitive(batch[0]) and _is_primitive(batch[-1]):
                with suppress(ValueError):
                    yield hash_chunks(marshal.dumps(batch, 2))  # this version stores no references
                    if any(map(os.path.isfile, _iterate_strings(batch[0]))):
                        self.strings.update(_iterate_strings(batch))
                    continue
            yield hash_chunks(*(self._hash_value(item, depth) for item in batch))


def _split_container(container: Any) -> tuple[str, Members] | None:
    """A sequence's length is a part of its kind, so that one that grows changes as a whole."""
    if not isinstance(container, Mapping):
        items = [(f"[{index}]", item) for index, item in enumerate(container)]
        return f"{len(container)} items", items
    try:
        pairs = list(container.items())
    except Exception:  # a lazy mapping, such as a config with a missing value
        return None
    if all(type(key) in ATOMIC_TYPES for key, _ in pairs):
        return "mapping", [(f"[{key!r}]", value) for key, value in pairs]
    return "mapping", [("[:]", pairs)]


def _is_primitive(value: Any, depth: int = 4) -> bool:
    if type(value) in (list, tuple, dict) and depth:
        items = value.values() if type(value) is dict else value
        return all(_is_primitive(item, depth - 1) for item in itertools.islice(items, 8))
    return type(value) in ATOMIC_TYPES


def _iterate_strings(value: Any, depth: int = 3) -> Iterator[str]:
    if type(value) is str and len(value) < MAX_PATH_LENGTH:
        yield value
    elif type(value) in (list, tuple, dict) and depth:
        for item in itertools.islice(value.values() if type(value) is dict else value, BATCH_SIZE):
            yield from _iterate_strings(item, depth - 1)
