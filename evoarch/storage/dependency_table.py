"""The files and environment variables that a stored search depends on, and their comparison."""

# Paths are strings here, because `Path` objects are too slow for 100,000 files.
# ruff: noqa: PTH110, PTH112, PTH113, PTH118, PTH120, PTH122, PTH208

import dataclasses
import json
import os
import re
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from evoarch.config.inputs import References, get_project_locations
from evoarch.errors import UserError
from evoarch.identity.dependencies import DEPENDENCIES_FILE, RECORDS_DIRECTORY
from evoarch.identity.file_states import FileHasher, FileState, has_only_new_settings, refresh_state
from evoarch.identity.named_paths import PathFinder, list_open_files
from evoarch.identity.scripts import is_config_file, scan_file, select_scanned_files
from evoarch.identity.sources import iterate_loaded_files, with_imports
from evoarch.identity.variables import (
    decode_path,
    encode_paths,
    hash_variable,
    is_compared_variable,
    is_variable_unchanged,
)
from evoarch.support.files import format_path, open_atomically
from evoarch.support.secrets import redact_secrets

_TEXT_SUFFIXES = (".json", ".jsonl", ".txt", ".md", ".out", ".err")
_NUMBER = re.compile(r"[0-9a-f]{6,}|\d+(?:\.\d+)?")


class Change(NamedTuple):
    name: str
    """What `ignore_edits` calls it."""

    description: str


@dataclass
class DependencyTable:
    """The merged records of trials, and the paths that the code names. The fields are stored."""

    files: dict[str, FileState] = field(default_factory=dict)
    """The files that trials were seen to read, and source files."""

    named_files: dict[str, FileState] = field(default_factory=dict)
    """The other files of the `roots`."""

    roots: list[str] = field(default_factory=list)
    """The directories and glob patterns that the code names."""

    directories: dict[str, list[str]] = field(default_factory=dict)
    """The entries of the directories that trials listed."""

    outputs: set[str] = field(default_factory=set)
    """The files that trials write, which are not compared."""

    updatable: set[str] = field(default_factory=set)
    """Those of the `files` that trials may write unobserved, such as a database."""

    missing: set[str] = field(default_factory=set)
    """The paths that trials looked for and did not find."""

    scanned: set[str] = field(default_factory=set)
    """The scripts, modules and configs in which no further paths need to be looked for."""

    temporary: set[str] = field(default_factory=set)
    """The files and directories that may be missing: they are temporary, or on another host."""

    locations: dict[str, str] = field(default_factory=dict)
    """The working directory and the temporary paths, by the name of what holds each."""

    variables: dict[str, str | None] = field(default_factory=dict)
    assigned_variables: list[str] = field(default_factory=list)
    """The variables that trials set, which are not compared."""

    record_counts: dict[str, int] = field(default_factory=dict)
    """By run: how many of its journal's records are merged."""

    start_ns: int = 0
    """When the search was last started."""

    has_observed_trial: bool = False
    """Whether `named_files` was checked for outputs after a trial."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the table of an output directory. It is empty if there is none."""
        path = directory / DEPENDENCIES_FILE
        try:
            table = cls(**json.loads(path.read_bytes()))
            table._map_paths(lambda paths: map(decode_path, paths))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({error!r}). Delete it to resume with only the dependencies "
                "that the journals record."
            ) from None
        return table

    def save(self, directory: Path) -> None:
        encoded = dataclasses.replace(self)
        encoded._map_paths(lambda paths: encode_paths(paths, self.variables))
        with open_atomically(directory / DEPENDENCIES_FILE) as file:
            file.write(json.dumps(vars(encoded), default=sorted).encode())

    def get_revision(self) -> tuple[int, ...]:
        """Return counts that change whenever a record is merged or a path is added."""
        collections = (self.outputs, self.named_files, self.scanned, self.missing)
        return sum(self.record_counts.values()), *map(len, collections)

    def merge_records(self, directory: Path, journals: Mapping[str, list[dict[str, Any]]]) -> None:
        """Add the new records of the journals, by run, and those in `RECORDS_DIRECTORY`."""
        for run, records in journals.items():
            for record in records[self.record_counts.get(run, 0) :]:
                self._merge_record(record)
            self.record_counts[run] = len(records)
        for path in sorted(directory.glob(f"{RECORDS_DIRECTORY}/*.json")):
            if path.name not in self.record_counts:
                self._merge_record(json.loads(path.read_bytes()))
                self.record_counts[path.name] = 1

    def start_search(self, references: References, finder: PathFinder, scan: bool) -> None:
        """Add what the code names.

        Args:
            scan: Whether to add named paths. A path that appears after the first start of an
                unchanged search is one of its outputs.
        """
        self.start_ns, self.locations = time.time_ns(), _get_locations(references)
        self.temporary.update(references.temporary_paths.values())
        self._add_variables(references.variables, os.environ)
        hasher = FileHasher()
        self._add_states(self.files, map(os.path.abspath, references.source_files), hasher)
        if not scan:
            return
        # Of these, `references` has the strings of the functions that trials can reach.
        self.scanned.update(filter(finder.is_user_path, iterate_loaded_files()))
        if not references.strings:
            return
        tested_paths = filter(finder.is_user_path, map(os.path.abspath, references.tested_paths))
        self.missing.update(path for path in tested_paths if not os.path.exists(path))
        roots = finder.find_roots(references.strings, references.base_directories)
        if roots or references.has_handles:
            readable, written = list_open_files()
            roots |= set(filter(finder.is_compared, readable)) if references.has_handles else set()
            self._add_outputs(filter(finder.is_compared, written))
        self._add_roots(roots, finder, hasher)
        self.scan_files(roots, finder, os.environ)

    def scan_files(
        self, paths: Iterable[str], finder: PathFinder, environment: Mapping[str, str]
    ) -> None:
        """Add the paths and variables that the scripts and configs among `paths` name, recursively.

        Args:
            environment: The variables as they were before any trial could set one.
        """
        pending, hasher = select_scanned_files(paths), FileHasher()
        while pending:
            if (path := pending.pop()) in self.scanned or path in self.outputs:
                continue
            self.scanned.add(path)
            strings, variables, directories = scan_file(path)
            variables = set(filter(is_compared_variable, variables))
            self._add_variables(variables, environment)
            strings |= {environment.get(name, "") for name in variables}
            bases = {self.locations["working directory"], os.path.dirname(path)}
            bases |= {os.path.join(base, name) for base in bases for name in directories}
            roots = finder.find_roots(strings, bases)
            if not is_config_file(path) and not path.endswith(".py"):
                files = finder.find_text_files(strings, {*bases, *filter(os.path.isdir, roots)})
                modules = with_imports(map(Path, files), True, list(map(Path, bases)))
                roots |= (files | set(map(os.path.abspath, modules))) - self.scanned
            self._add_roots(roots, finder, hasher)
            pending += select_scanned_files(roots)

    def detect_outputs(self, finder: PathFinder, is_first_trial: bool) -> None:
        """Find the files that trials wrote unobserved, as native code does.

        Args:
            is_first_trial: If true, whatever has changed is an output, unless it was opened only
                for reading. A file that only changes later was edited during the search, and is
                reported when that resumes.
        """
        self._add_outputs(filter(os.path.exists, self.missing))
        if is_first_trial:
            self.has_observed_trial = True
            states = self.named_files | {p: s for p, s in self.files.items() if p in self.updatable}
            self._add_outputs(p for p, state in states.items() if _was_rewritten(p, state))
            for name in [n for n, h in self.variables.items() if not is_variable_unchanged(n, h)]:
                self.assigned_variables.append(name)
                del self.variables[name]
        for root in self.roots:
            prefix = _get_prefix(root)
            if is_first_trial or any(path.startswith(prefix) for path in self.outputs):
                self._add_outputs(self._find_new_files(finder.iterate_files(root)))
            if any(path.startswith(prefix) for path in self.outputs):
                # A script's own logs and settings lie beside its trials' outputs.
                paths = [p for p in self.named_files if p.startswith(prefix)]
                for path in (path for path in paths if path.endswith(_TEXT_SUFFIXES)):
                    del self.named_files[path]

    def find_changes(
        self, references: References, finder: PathFinder, old_settings: Mapping[float, float]
    ) -> list[Change]:
        """Return what has changed, and update the table to the current state.

        Args:
            old_settings: The former values of settings such as the budget, by their new values.
        """
        self._relocate_paths(_get_locations(references))
        changes = [*self._compare_variables(), *self._compare_directories(finder)]
        words = references.words
        for path in sorted(filter(os.path.isfile, self.missing)):
            self.missing.remove(path)
            changes.append(_describe_file("the file", path, " (new)"))
        output_patterns = set(map(_to_pattern, self.outputs))
        for states in (self.files, self.named_files):
            for path, old in list(states.items()):
                if (new := refresh_state(path, old)) is None:
                    del states[path]
                else:
                    states[path] = new
                if new and new.content_hash == old.content_hash:
                    continue
                if states is self.named_files and _to_pattern(path) in output_patterns:
                    continue
                if new is None and (not old.size or self._is_temporary(path)):
                    continue  # an empty file is a lock or a marker
                if new and old_settings and has_only_new_settings(path, old, old_settings, words):
                    continue
                self.scanned.discard(path)
                kind = "the source of" if path.endswith(".py") else "the file"
                changes.append(_describe_file(kind, path, "" if new else " (missing)"))
        return changes

    def _merge_record(self, record: Mapping[str, Any]) -> None:
        """The first state of a file counts, because the earliest results were made with it."""
        self._add_outputs(map(decode_path, record.get("outputs", ())))
        self.temporary.update(map(decode_path, record.get("temporary", ())))
        self.updatable.update(map(decode_path, record.get("updatable", ())))
        self.missing |= set(map(decode_path, record.get("missing", ()))) - self.outputs
        is_remote = record.get("host") != socket.gethostname()
        for encoded_path, values in record.get("files", {}).items():
            path, state = decode_path(encoded_path), FileState(*values)
            if path in self.files or path in self.outputs:
                continue
            was_edited = path.endswith(".py") or (
                self.has_observed_trial and path in self.named_files
            )
            if self._is_new(state) and not was_edited:
                self._add_outputs([path])
                continue
            self.files[path] = self.named_files.pop(path, state)
            if is_remote and not os.path.isdir(os.path.dirname(path)):
                self.temporary.add(path)
        for path, names in record.get("directories", {}).items():
            self.directories.setdefault(decode_path(path), list(map(decode_path, names)))
        for name, value_hash in record.get("variables", {}).items():
            if name not in self.assigned_variables:
                self.variables.setdefault(name, value_hash)

    def _is_new(self, state: FileState) -> bool:
        return 0 < self.start_ns <= state.modified_ns <= time.time_ns()

    def _add_variables(self, names: set[str], environment: Mapping[str, str]) -> None:
        for name in names - {*self.variables, *self.assigned_variables}:
            self.variables[name] = hash_variable(environment.get(name))

    def _add_roots(self, roots: set[str], finder: PathFinder, hasher: FileHasher) -> None:
        self.roots = sorted({*self.roots, *(root for root in roots if not os.path.isfile(root))})
        paths = (path for root in sorted(roots) for path in finder.iterate_files(root))
        new_paths = list(self._find_new_files(paths))
        self._add_states(self.named_files, new_paths, hasher)
        states = ((path, self.named_files.get(path)) for path in new_paths)
        self._add_outputs(path for path, state in states if state and self._is_new(state))

    def _add_outputs(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            self.outputs.add(path)
            self.missing.discard(path)
            self.files.pop(path, None)
            self.named_files.pop(path, None)

    def _add_states(
        self, states: dict[str, FileState], paths: Iterable[str], hasher: FileHasher
    ) -> None:
        for path in self._find_new_files(paths):
            if state := hasher.read_state(path):
                states[path] = state

    def _find_new_files(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            if path not in self.files and path not in self.named_files and path not in self.outputs:
                yield path

    def _is_temporary(self, path: str) -> bool:
        return not self.temporary.isdisjoint([path, *map(str, Path(path).parents)])

    def _compare_variables(self) -> Iterator[Change]:
        for name, value_hash in sorted(self.variables.items()):
            if not is_variable_unchanged(name, value_hash):
                self.variables[name] = hash_variable(os.environ.get(name))
                yield Change(name, f"the environment variable {name}")

    def _compare_directories(self, finder: PathFinder) -> Iterator[Change]:
        """Report a new file if it has the type of the inputs beside it, and is like no output."""
        new_files = {r: list(self._find_new_files(finder.iterate_files(r))) for r in self.roots}
        for directory, old_names in self.directories.items():
            with suppress(OSError):
                names = self.directories[directory] = sorted(os.listdir(directory))
                added = [os.path.join(directory, name) for name in {*names} - {*old_names}]
                found = (path for entry in added for path in finder.iterate_files(entry))
                new_files.setdefault(directory, []).extend(self._find_new_files(found))
        output_patterns, hasher = set(map(_to_pattern, self.outputs)), FileHasher()
        for root, paths in ((root, paths) for root, paths in new_files.items() if paths):
            prefix = _get_prefix(root)
            inputs = (p for p in self.named_files | self.files if p.startswith(prefix))
            suffixes = {os.path.splitext(path)[1] for path in inputs} - {".py"}
            for path in self._find_new_files(sorted(paths)):
                is_input = os.path.splitext(path)[1] in suffixes
                if is_input and _to_pattern(path) not in output_patterns:
                    self._add_states(self.named_files, [path], hasher)
                    yield _describe_file("the file", path, " (new)")

    def _relocate_paths(self, locations: Mapping[str, str]) -> None:
        """Follow a project that was moved, and data that is staged in a new temporary directory."""
        moves = [
            (old, locations[name])
            for name, old in sorted(self.locations.items(), key=lambda item: -len(item[1]))
            if locations.get(name, old) != old
        ]

        def relocate_path(path: str) -> str:
            for old, new in moves:
                if f"{path}{os.sep}".startswith(f"{old}{os.sep}"):
                    moved = new + path.removeprefix(old)
                    if os.path.exists(moved.partition("*")[0]) or not os.path.exists(path):
                        return moved
            return path

        if moves:
            self._map_paths(lambda paths: map(relocate_path, paths))

    def _map_paths(self, convert: Any) -> None:
        """Replace all paths. `convert` maps an iterable of paths to one of the same length."""
        self.files, self.named_files = (
            dict(zip(convert(states), map(FileState._make, states.values()), strict=True))
            for states in (self.files, self.named_files)
        )
        listings = (list(convert(names)) for names in self.directories.values())
        self.directories = dict(zip(convert(self.directories), listings, strict=True))
        self.locations = dict(zip(self.locations, convert(self.locations.values()), strict=True))
        self.roots = list(convert(self.roots))
        for name in ("outputs", "updatable", "missing", "scanned", "temporary"):
            setattr(self, name, set(convert(getattr(self, name))))


def _get_locations(references: References) -> dict[str, str]:
    return get_project_locations() | references.temporary_paths


def _get_prefix(root: str) -> str:
    """Return what the paths of a directory's or a glob pattern's files start with."""
    return root.partition("*")[0] if "*" in root else os.path.join(root, "")


def _to_pattern(path: str) -> str:
    """Return what `checkpoint_3.pt` and `checkpoint_4.pt` have in common."""
    return _NUMBER.sub("#", path)


def _was_rewritten(path: str, state: FileState) -> bool:
    """A trial that writes the same content as before may write another one next time."""
    if path.endswith(".py"):
        return False
    current = refresh_state(path, state)
    return current is None or current[:2] != state[:2] or current[3] != state[3]


def _describe_file(kind: str, path: str, note: str) -> Change:
    name = redact_secrets(format_path(Path(path)))
    return Change(name, f"{kind} {name}{note}")
