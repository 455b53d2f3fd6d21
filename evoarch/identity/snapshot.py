"""Hashes, by name, of the in-memory values and code that a function or component can reach."""

import datetime
import random
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from evoarch.identity.buffers import hash_chunks
from evoarch.identity.bytecode import CodeSummary
from evoarch.identity.content import ContentHasher
from evoarch.identity.live_functions import get_definitions
from evoarch.identity.members import ATOMIC_TYPES, get_defaults
from evoarch.identity.provenance import find_library_settings, find_origins, get_last_name
from evoarch.identity.sources import (
    SETTING_WORD,
    get_module_file,
    is_evoarch_module,
    is_user_file,
    module_files,
    with_imports,
)
from evoarch.identity.volatile import normalize_generated_value, normalize_volatile_value

MAX_MEMBER_COUNTS = (200, 100, 50, 25, 25, 25)
"""By depth: an object with at most this many members has a hash for each. A message can then name
the member that changed, and one that the function mutates can be told from the others."""

MAX_LIST_LENGTH = 8

ITEMS_SUFFIX = " (items)"
"""Ends the key of a short list's hash that ignores the order of its items."""

VERSIONS_SUFFIX = " (versions)"
"""Ends the key of the code hashes, separated by spaces, of all live functions of one name."""

_ARGUMENT_WORDS = {"argv", "parse_args", "parse_known_args"}
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_SCALAR_TYPES = (str, int, float, type(None), Path, datetime.datetime, uuid.UUID)
_INDIVISIBLE_TYPES = (*ATOMIC_TYPES, *_GENERATOR_TYPES, bytes, bytearray, set, frozenset, Path)


class Snapshot:
    """A value's key is its name, with the keys of dicts hashed, because they may be data."""

    def __init__(self, roots: Mapping[str, Any], content: ContentHasher) -> None:
        self.content = content
        self.hashes: dict[str, str] = {}
        self.names: dict[str, str] = {}
        self.bulk_keys: set[str] = set()
        """Of arrays, frames and other values that are too large to have a hash per member."""

        self.generator_keys: set[str] = set()
        self.evoarch_keys: set[str] = set()
        """Of evoarch's own classes, functions and objects."""

        self.indirect_keys: set[str] = set()
        """Of what the roots may reach, although their code does not name it."""

        self.scalars: dict[str, Any] = {}
        """The numbers, strings, times and paths."""

        self.words: set[str] = set()
        self._member_names: dict[str, str] = {}
        self._visited_functions: set[FunctionType] = set()
        for name, value in roots.items():
            self._add_value(name, name, value, ())
        self._add_reachable_globals()
        if self.words & _ARGUMENT_WORDS:
            self._add_value("sys.argv", "sys.argv", " ".join(sys.argv[1:]), ())
            content.strings.update(argument.rpartition("=")[2] for argument in sys.argv[1:])

    def is_reflective(self, summary: CodeSummary) -> bool:
        """Return whether code can reach its module's globals without naming them."""
        if any(("global", name) in summary.reads for name in ("globals", "eval", "exec")):
            return True
        return {"sys", "modules"} <= summary.words or "__main__" in summary.imports

    def add_indirect_values(self, list_registered: Callable[[], list[FunctionType]]) -> None:
        """Add the script's registered functions, and the globals of code that uses reflection."""
        direct_keys, words = set(self.hashes), set(self.words)
        script = vars(sys.modules["__main__"])
        if any(function.__globals__ is script for function in self.content.functions):
            self._add_versions(list_registered())
        for name, argument in find_library_settings().items() if self.content.functions else ():
            self._add_value(name, name, argument, ())
        for index, function in enumerate(self.content.alternatives):  # the list grows meanwhile
            name = getattr(function, "__name__", "overload")
            self._add_value(f"{name}#{index}", name, function, ())
        for function, summary in list(self.content.functions.items()):
            if self.is_reflective(summary):
                names = [n for n, v in function.__globals__.items() if _is_user_data(n, v)]
                self._add_globals(function.__globals__, {name: [()] for name in names})
        self._add_reachable_globals()
        self.indirect_keys, self.words = self.hashes.keys() - direct_keys, words

    def list_unread_keys(self) -> list[str]:
        """List the attributes and entries whose names the roots' code never mentions."""
        return [key for key, name in self._member_names.items() if name not in self.words]

    def find_volatile_values(self) -> dict[str, str]:
        """Return the normalized form of each time, temporary path, random id and job id."""
        origins = find_origins(self.content.functions) if self.content.functions else {}
        forms = {}
        for key, value in self.scalars.items():
            name = self.names[key]
            found = origins.get(get_last_name(name))
            form = found and normalize_generated_value(get_last_name(name), value, found)
            if form := form or normalize_volatile_value(name, value):
                forms[key] = form
        return forms

    def find_source_files(self) -> set[Path]:
        """Return the files of the user's code and of its imports, except for the script."""
        modules = [name for name, is_users in self.content.modules.items() if is_users]
        files = [get_module_file(name) for name in modules if name != "__main__"]
        for summary in self.content.functions.values():
            files += [file for name in summary.imports for file in module_files(name)]
        return with_imports(files) - {get_module_file("__main__")}

    def _add_versions(self, functions: Iterable[FunctionType]) -> None:
        """Leave out their closures, because a live function may be an outdated instance."""
        hashes_by_name = defaultdict[str, set[str]](set)
        for function in functions:
            if function not in self.content.functions:
                self.content.split_value(function)
            defaults = [
                value
                for name, value in get_defaults(function).items()
                if type(value) in ATOMIC_TYPES and not SETTING_WORD.search(name.encode())
            ]
            code_hash = self.content.functions[function].hash
            hashes_by_name[function.__qualname__].add(hash_chunks(code_hash, repr(defaults)))
        for name, hashes in hashes_by_name.items():
            self.hashes[name + VERSIONS_SUFFIX] = " ".join(sorted(hashes))
            self.names[name + VERSIONS_SUFFIX] = f"{name} (code)"

    def _add_reachable_globals(self) -> None:
        while functions := [f for f in self.content.functions if f not in self._visited_functions]:
            self._visited_functions.update(functions)
            for function in functions:
                summary, namespace = self.content.functions[function], function.__globals__
                self.words |= summary.words
                reads = {
                    n: paths for (scope, n), paths in summary.reads.items() if scope == "global"
                }
                if self.is_reflective(summary):
                    reads |= {name: [()] for name in get_definitions(namespace)}
                self._add_globals(namespace, reads)
                self._add_imported_values(summary)

    def _add_globals(self, namespace: dict[str, Any], reads: Mapping[str, Any]) -> None:
        module = namespace.get("__name__", "__main__")
        prefix = "" if module == "__main__" else f"{module}."
        names = reads.keys() & namespace.keys() - {"__file__", "__doc__", "__builtins__"}
        for name in sorted(names):
            value = self.content.module_values[module, name] = namespace[name]
            for path, member in self.content.select_members(prefix + name, value, reads[name]):
                self._add_value(_to_key(path), path, member, ())

    def _add_imported_values(self, summary: CodeSummary) -> None:
        """Add what a function imports from a module that the script may have configured."""
        for module_name in summary.imports:
            if module_name != "__main__" and is_user_file(get_module_file(module_name)):
                namespace = vars(sys.modules[module_name])
                for name in sorted(summary.words & namespace.keys()):
                    value = self.content.module_values[module_name, name] = namespace[name]
                    self._add_value(f"{module_name}.{name}", f"{module_name}.{name}", value, ())

    def _add_value(self, key: str, name: str, value: Any, owner_ids: tuple[int, ...]) -> None:
        if key in self.hashes:
            return
        self.names[key] = name
        self._classify_value(key, value)
        has_shape = hasattr(type(value), "shape")
        if has_shape or isinstance(value, _INDIVISIBLE_TYPES) or id(value) in owner_ids:
            self.hashes[key] = self.content(value)
            if has_shape and not isinstance(value, np.generic):
                self.bulk_keys.add(key)
            return
        depth = len(owner_ids)
        max_count = MAX_MEMBER_COUNTS[depth] if depth < len(MAX_MEMBER_COUNTS) else 0
        max_length = max_count if type(value) is dict else min(max_count, MAX_LIST_LENGTH)
        if type(value) in (list, tuple, dict) and len(value) > max_length:
            kind, members = f"{len(value)} items", None
        else:
            kind, members = self.content.split_value(value)
        self.hashes[key] = hash_chunks(kind)
        if members is None or len(members) > max_count:
            self.hashes[f"{key}[:]"], self.names[f"{key}[:]"] = self.content(value), name
            self.bulk_keys.add(f"{key}[:]")
            return
        for accessor, member in members:
            member_key = key + _to_key(accessor)
            if accessor.startswith((".", "['")):
                self._member_names[member_key] = accessor.strip(".[]'")
            self._add_value(member_key, name + accessor, member, (*owner_ids, id(value)))
        if type(value) is list and len(value) > 1:
            self.hashes[key + ITEMS_SUFFIX] = hash_chunks(*sorted(map(self.content, value)))
            self.names[key + ITEMS_SUFFIX] = name

    def _classify_value(self, key: str, value: Any) -> None:
        definition = value if isinstance(value, type | FunctionType) else type(value)
        if is_evoarch_module(str(definition.__module__)):
            self.evoarch_keys.add(key)
        if isinstance(value, _GENERATOR_TYPES):
            self.generator_keys.add(key)
        if isinstance(value, _SCALAR_TYPES):
            self.scalars[key] = value


def _is_user_data(name: str, value: Any) -> bool:
    """Return false for modules, results of searches, and the history that IPython keeps."""
    module = str(type(value).__module__)
    is_internal = is_evoarch_module(module) or module.startswith(("IPython", "ipykernel"))
    is_history = name.startswith("_") or name in ("In", "Out", "get_ipython")
    return not (is_internal or is_history or isinstance(value, ModuleType))


def _to_key(path: str) -> str:
    pattern = r"""\[(['"].*?['"]|\d{2,})\]"""
    return re.sub(pattern, lambda match: f"[#{hash_chunks(match[1])[:8]}]", path)
