"""The hashes of a job's in-memory inputs, and the files and variables that its code names."""

import dataclasses
import functools
import os
import re
import sys
import types
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoarch import options
from evoarch.config.job import Job
from evoarch.identity.buffers import ArrayHashCache, hash_chunks
from evoarch.identity.content import ContentHasher
from evoarch.identity.file_states import BUDGET_ENTRY
from evoarch.identity.hashing import flatten_settings, is_json_value
from evoarch.identity.live_functions import find_registered_functions
from evoarch.identity.mutations import INDIRECT_PREFIX, Mutations
from evoarch.identity.provenance import find_computed_words, get_last_name
from evoarch.identity.snapshot import Snapshot
from evoarch.identity.sources import get_module_file
from evoarch.identity.variables import find_variable_references, is_compared_variable

RUN_SETTINGS = re.compile(r"budget\..*|workers|repeats|seed|output|algorithm|problem\.timeout")
VOLATILE_PREFIX = "volatile "
CONTENT_PREFIX = "content "
"""Starts a label that differs between jobs whose values differ in a way that matters."""

_FILE_NAME = re.compile(r"[\w./-]*\w\.[a-z]\w*")
_EXISTENCE_TESTS = ("exists", "isfile", "is_file")


@dataclasses.dataclass
class References:
    """What a job's code names or captures that may lie outside its process."""

    source_files: set[Path] = dataclasses.field(default_factory=set)
    strings: set[str] = dataclasses.field(default_factory=set)
    words: set[str] = dataclasses.field(default_factory=set)
    """The names and string constants in the code."""

    variables: set[str] = dataclasses.field(default_factory=set)
    base_directories: set[str] = dataclasses.field(default_factory=set)
    """The directories to which the `strings` may be relative."""

    tested_paths: set[str] = dataclasses.field(default_factory=set)
    """The paths whose existence the code may test."""

    temporary_paths: dict[str, str] = dataclasses.field(default_factory=dict)
    """Paths that differ at each start, by the key of the value that holds each."""

    has_handles: bool = False
    """Whether it captures an object that may be an open file."""


class Inputs:
    """A key starts with `problem:` or `method:`, by what depends on the value."""

    def __init__(self, job: Job) -> None:
        self._job, self._cache = job, ArrayHashCache()
        self._list_registered = functools.cache(functools.partial(_list_registered_functions, job))
        snapshots = self._take_snapshots()
        self._cache.is_trusted = True
        self.hashes = _merge_by_key(snapshots, "hashes")
        self.names = _merge_by_key(snapshots, "names")
        self.generator_keys = _merge_by_key(snapshots, "generator_keys").keys()
        self._bulk_keys = _merge_by_key(snapshots, "bulk_keys").keys()
        scalars = _merge_by_key(snapshots, "scalars")
        volatile_forms = {
            _qualify_key(role, snapshot, key): form
            for role, snapshot in snapshots.items()
            for key, form in snapshot.find_volatile_values().items()
        }
        self.mirrors = self._find_mirrors(snapshots)
        """Labels by key. A value has not changed if it has the same label at both starts. A label
        is a setting that the value only passes on, as `args.trials` does, a volatile form, or a
        path relative to the project."""

        self.references = self._collect_references(snapshots)
        locations = get_project_locations()
        for key, value in scalars.items():
            is_path = isinstance(value, str | Path)
            if form := volatile_forms.get(key):
                self.mirrors.setdefault(key, []).append(VOLATILE_PREFIX + hash_chunks(form))
                if is_path and os.access(value, os.F_OK):
                    self.references.temporary_paths[key] = str(Path(value).absolute())
            for name, directory in locations.items() if is_path else ():
                text = form or str(value)
                if f"{text}{os.sep}".startswith(f"{directory}{os.sep}"):  # the project may move
                    label = f"{CONTENT_PREFIX}{name} {hash_chunks(text.removeprefix(directory))}"
                    self.mirrors.setdefault(key, []).append(label)

    def record_mutations(self, mutations: Mutations) -> bool:
        """Record what the job itself has changed. Return whether anything is new."""
        snapshots = self._take_snapshots()
        bulk_keys = self._bulk_keys & _merge_by_key(snapshots, "bulk_keys").keys()
        hashes = _merge_by_key(snapshots, "hashes")
        return mutations.record_differences(self.hashes, hashes, bulk_keys)

    def _take_snapshots(self) -> dict[str, Snapshot]:
        snapshots = {}
        for role, roots in collect_roots(self._job).items():
            snapshots[role] = Snapshot(roots, ContentHasher(self._cache, get_user_package(roots)))
            snapshots[role].add_indirect_values(self._list_registered)
        return snapshots

    def _find_mirrors(self, snapshots: Mapping[str, Snapshot]) -> dict[str, list[str]]:
        settings_by_hash = defaultdict(list)
        for setting, value in flatten_settings(self._job.settings).items():
            if RUN_SETTINGS.fullmatch(setting):
                forms = [value, Path(value)] if setting == "output" else [value]
                forms += [int(value)] if isinstance(value, float) and value.is_integer() else []
                forms += [str(form) for form in forms if type(form) is int]  # from an INI file
                for form in forms:
                    settings_by_hash[ContentHasher()(form)].append(setting)
        mirrors = {}
        for role, snapshot in snapshots.items():
            keys = [key for key, value in snapshot.hashes.items() if value in settings_by_hash]
            unused_keys = {*snapshot.list_unread_keys(), *snapshot.indirect_keys}
            if read_keys := set(keys) - unused_keys:
                unused_keys |= _select_logged_keys(snapshot, read_keys)
            for key in sorted(unused_keys.intersection(keys)):
                mirrors[_qualify_key(role, snapshot, key)] = [
                    *settings_by_hash[snapshot.hashes[key]]
                ]
            arguments = snapshot.scalars.get("sys.argv")
            if arguments and "argv" not in snapshot.words:  # by index, a flag has no name
                text = self._remove_budget_flag(arguments, snapshot.words)
                mirrors[_qualify_key(role, snapshot, "sys.argv")] = [
                    CONTENT_PREFIX + hash_chunks(text)
                ]
        return mirrors

    def _remove_budget_flag(self, arguments: str, used_words: set[str]) -> str:
        """Remove a flag such as `--trials 30` that holds the budget, unless the code reads it."""
        settings = flatten_settings(self._job.settings)
        limits = [value for key, value in settings.items() if key.startswith("budget.")]

        def replace_flag(match: re.Match[str]) -> str:
            is_budget = int(match[3]) in limits and match[1].replace("-", "_") not in used_words
            return match[1] if is_budget else match[0]

        return BUDGET_ENTRY.sub(replace_flag, arguments)

    def _collect_references(self, snapshots: Mapping[str, Snapshot]) -> References:
        references = References(base_directories={str(Path.cwd())})
        strings, reads_environment = references.strings, False
        if self._job.problem.requires_training:
            strings.update(self._job.training_problem.list_referenced_strings())
            references.words |= strings
            reads_environment = bool(strings)
        for snapshot in snapshots.values():
            references.source_files |= snapshot.find_source_files()
            references.has_handles |= snapshot.content.has_unpicklable
            references.words |= snapshot.words
            strings |= snapshot.content.strings
            for function, summary in snapshot.content.functions.items():
                strings |= summary.strings
                reads_environment |= not summary.words.isdisjoint(("environ", "getenv"))
                if not summary.words.isdisjoint(_EXISTENCE_TESTS):
                    values = [*summary.strings, *map(function.__globals__.get, summary.words)]
                    paths = (str(value) for value in values if isinstance(value, str | Path))
                    references.tested_paths.update(filter(_FILE_NAME.fullmatch, paths))
                if "__file__" in summary.words and "__file__" in function.__globals__:
                    file = Path(function.__globals__["__file__"]).absolute()
                    references.base_directories.update(map(str, file.parents[:2]))
        names = find_variable_references("\n".join(text for text in strings if "$" in text))
        if reads_environment:
            prefixes = tuple(text for text in strings if re.fullmatch(r"[A-Z]\w+_", text))
            names |= {name for name in os.environ if name in strings or name.startswith(prefixes)}
        references.variables = set(filter(is_compared_variable, names))
        strings.update(os.environ.get(name, "") for name in references.variables)
        return references


def get_project_locations() -> dict[str, str]:
    """Return the directories that move with a project, by name."""
    locations = {"working directory": str(Path.cwd())}
    if (script := get_module_file("__main__")).name:
        locations["script directory"] = str(script.absolute().parent)
    return locations


def _list_registered_functions(job: Job) -> list[types.FunctionType]:
    callback = getattr(job.problem, "callback", None)
    functions = find_registered_functions(vars(sys.modules["__main__"]))
    return [function for function in functions if function is not callback]


def _select_logged_keys(snapshot: Snapshot, keys: set[str]) -> set[str]:
    """Return the keys of values that the code names, but only to print them."""
    names = {key: get_last_name(snapshot.names[key]) for key in keys}
    named_keys = {key for key in keys if names[key] in snapshot.words}
    words = find_computed_words(snapshot.content.functions) if named_keys else None
    return set() if words is None else {key for key in named_keys if names[key] not in words}


def collect_roots(job: Job) -> dict[str, dict[str, Any]]:
    """Return the objects that a job's results depend on, by role and by name."""
    roots: dict[str, dict[str, Any]] = {"problem": {}, "method": {}}
    for kind, (_, component) in job.parts.items():
        if kind == "problem" and job.problem.requires_training:
            roots["problem"] = job.training_problem.inputs()
        else:
            roots["problem" if kind == "problem" else "method"] |= _get_attributes(kind, component)
    return roots


def get_user_package(roots: Mapping[str, Any]) -> str:
    """Return the objective's package, which is the user's code even if it is installed."""
    objective = roots.get("objective")
    module = objective.__module__ if isinstance(objective, types.FunctionType) else ""
    return (module or "").partition(".")[0]


def _get_attributes(kind: str, component: Any) -> dict[str, Any]:
    """Leave out the options that the job's settings hold."""
    values = options.get_values(component)
    skipped = {name for name, value in values.items() if is_json_value(value)}
    skipped |= set() if kind == "problem" else {"space"}
    is_users = ContentHasher().is_user_module(type(component).__module__)
    if is_users or not dataclasses.is_dataclass(component):
        values = {"class": type(component), **vars(component), **values}
    return {f"{kind}.{name}": value for name, value in values.items() if name not in skipped}


def _merge_by_key(snapshots: Mapping[str, Snapshot], attribute: str) -> dict[str, Any]:
    """Merge one dict or set of each snapshot, under qualified keys."""
    merged = {}
    for role, snapshot in snapshots.items():
        entries = getattr(snapshot, attribute)
        for key in entries:
            merged[_qualify_key(role, snapshot, key)] = isinstance(entries, set) or entries[key]
    return merged


def _qualify_key(role: str, snapshot: Snapshot, key: str) -> str:
    return INDIRECT_PREFIX + key if key in snapshot.indirect_keys else f"{role}:{key}"
