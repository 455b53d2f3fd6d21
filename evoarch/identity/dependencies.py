"""Records the source files, data files and environment variables that trials depend on.

A record is a JSON object with any of these keys:

    files        the `FileState` of each file that was read or imported, by path
    updatable    those of the `files` that may have been opened for writing too
    missing      the paths that could not be read because they did not exist
    outputs      the paths of the files that were written
    directories  the entries of each directory that was listed, by path
    variables    a salted hash of each environment variable that the user's code read, by name
    temporary    those of the `files` that a later start is not expected to find
    host         the name of the machine, if there are `files`
"""

# Paths are strings here, because `Path` objects are too slow for 100,000 files.
# ruff: noqa: PTH100, PTH107, PTH110, PTH118, PTH120, PTH123, PTH208

import functools
import json
import os
import secrets
import socket
import sys
import tempfile
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evoarch.identity.file_states import FileHasher, FileState
from evoarch.identity.named_paths import list_excluded_prefixes
from evoarch.identity.scripts import scan_file, select_scanned_files
from evoarch.identity.sources import (
    get_distribution_prefixes,
    get_module_file,
    iterate_loaded_files,
)
from evoarch.identity.tracer import sitecustomize as tracing
from evoarch.identity.variables import (
    decode_path,
    encode_paths,
    hash_variable,
    is_compared_variable,
)
from evoarch.identity.volatile import normalize_volatile_text
from evoarch.support.files import open_atomically

DEPENDENCIES_FILE = ".dependencies.json"
"""In an output directory: the merged records, in the same format."""

RECORDS_DIRECTORY = ".dependency_records"
"""In an output directory: a file for each record of a trial that has no access to the journal."""

SPOOL_POLL_SECONDS = 0.05
"""During a trial, a record is built at most this often."""


class DependencyRecorder:
    """Turns the observations of one search's trials in this process into records."""

    def __init__(self, output_directory: Path | None) -> None:
        self.seen: set[str] = set()
        self.spool_path = os.path.join(tempfile.gettempdir(), f"evoarch-{secrets.token_hex(8)}")
        self._output_directory = output_directory
        self._hasher = FileHasher()
        self._spool_offset = self._module_count = 0
        self._next_poll_time = 0.0
        self._variable_names: set[str] = set()
        self._missing_paths: set[str] = set()
        self._initial_environment = dict(os.environ)
        """Read before any trial, because the function or a shell script may set variables."""

        if output_directory is not None:
            self._skip_stored_dependencies(output_directory / DEPENDENCIES_FILE)

    def start_trial(self) -> None:
        """Let the trial's first report carry a record: a kill may leave no later chance."""
        self._next_poll_time = 0.0

    def collect(self) -> dict[str, Any]:
        """Return the record of what is new since the last call. It is empty if nothing is."""
        if self._output_directory is None or tracing.TRACER.is_child:
            return {}
        if tracing.TRACER.active and time.monotonic() < self._next_poll_time:
            return {}
        self._next_poll_time = time.monotonic() + SPOOL_POLL_SECONDS
        was_active, tracing.TRACER.active = tracing.TRACER.active, False
        try:
            self._add_loaded_modules()
            self._read_spool()
            observations, tracing.TRACER.pending = tracing.TRACER.pending, []
            return self._build_record(observations) if observations else {}
        finally:
            tracing.TRACER.active = was_active

    def remove_spool(self) -> None:
        self._read_spool()
        if self._spool_offset:
            self._spool_offset = 0
            os.remove(self.spool_path)

    def _skip_stored_dependencies(self, path: Path) -> None:
        """Keep each new worker from hashing and reporting a large data set again."""
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads(path.read_bytes())
            self._variable_names.update(stored["variables"])
            self.seen.update(tracing.READ + decode_path(path) for path in stored["files"])
            self.seen.update(tracing.LIST + decode_path(path) for path in stored["directories"])

    def _add_loaded_modules(self) -> None:
        """Include the modules that were imported before the trial, which raise no event in it."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            for path in iterate_loaded_files():
                tracing.TRACER.add_path(tracing.READ, path)

    def _read_spool(self) -> None:
        if os.access(self.spool_path, os.F_OK):
            with open(self.spool_path, "rb") as spool:
                spool.seek(self._spool_offset)
                *observations, incomplete = spool.read().split(b"\0")
                self._spool_offset = spool.tell() - len(incomplete)
            for observation in observations:
                tracing.TRACER.add(os.fsdecode(observation))

    def _build_record(self, observations: list[str]) -> dict[str, Any]:
        excluded = list_excluded_prefixes(os.path.abspath(self._output_directory or ""))
        operands = defaultdict[str, list[str]](list)
        for observation in observations:
            operation, operand = observation[0], observation[1:]
            if not f"{operand}{os.sep}".startswith(excluded):
                operands[operation].append(operand)
        files, missing = self._read_files(operands[tracing.READ])
        updatable = set(files)
        for operand in reversed(operands[tracing.READ_ONLY]):
            modified_ns, _, path = operand.partition(" ")
            if path in files and files[path].modified_ns != int(modified_ns):
                files[path] = FileState(files[path].size, int(modified_ns), 0, "f (outdated)")
            updatable.discard(path)
        scripts = (path for path in select_scanned_files(files) if not path.endswith(".py"))
        names = [name for path in scripts for name in scan_file(path).variables]
        variables = self._hash_variables([*operands[tracing.GET_VARIABLE], *names])
        directories = {}
        for path in operands[tracing.LIST]:
            with suppress(OSError):
                directories[path] = self._encode(sorted(os.listdir(path)))
        volatile = {d for d in set(map(os.path.dirname, files)) if normalize_volatile_text(d) != d}
        record = {
            "files": dict(zip(self._encode(files), map(list, files.values()), strict=True)),
            "updatable": self._encode(path for path in updatable if not path.endswith(".py")),
            "missing": self._encode(missing),
            "outputs": self._encode(operands[tracing.WRITE]),
            "directories": dict(zip(self._encode(directories), directories.values(), strict=True)),
            "variables": variables,
            "temporary": self._encode(
                [path for path in files if os.path.dirname(path) in volatile]
            ),
            "host": files and socket.gethostname(),
        }
        return {key: value for key, value in record.items() if value}

    def _read_files(self, paths: list[str]) -> tuple[dict[str, FileState], list[str]]:
        """Return the states of files, and the paths that are newly found missing.

        The script is left out, because it holds the search's own settings too: see `Snapshot`.
        """
        script = os.path.abspath(get_module_file("__main__"))
        files, missing = {}, []
        for path in paths:
            if path != script and tracing.WRITE + path not in self.seen:
                if state := self._hasher.read_state(path):
                    files[path] = state
                    continue
                self.seen.discard(tracing.READ + path)  # it may exist when it is opened next
                if path not in self._missing_paths and not os.path.exists(path):
                    self._missing_paths.add(path)
                    missing.append(path)
        return files, missing

    def _hash_variables(self, names: list[str]) -> dict[str, str | None]:
        new_names = {
            name
            for name in set(names) - self._variable_names
            if is_compared_variable(name) and tracing.SET_VARIABLE + name not in self.seen
        }
        self._variable_names |= new_names
        return {name: hash_variable(self._initial_environment.get(name)) for name in new_names}

    def _encode(self, paths: Any) -> list[str]:
        return encode_paths(paths, self._variable_names)


@functools.cache
def _get_inactive_recorder() -> DependencyRecorder:
    return DependencyRecorder(None)


_latest: tuple[Callable[[], Any], Path | None, DependencyRecorder] | None = None


def _get_recorder(task: Any, output_directory: Path | None) -> DependencyRecorder:
    """Reuse the previous trial's recorder if this trial belongs to the same search."""
    global _latest
    if _latest and _latest[0]() is task and _latest[1] == output_directory:
        return _latest[2]
    recorder, _latest = DependencyRecorder(output_directory), None
    tracing.TRACER.pending = []
    with suppress(TypeError):  # a strong reference would keep the task's data in memory
        _latest = weakref.ref(task), output_directory, recorder
    return recorder


@contextmanager
def record_dependencies(task: Any, output_directory: Path | None) -> Iterator[DependencyRecorder]:
    """Observe one trial, with its threads and its Python child processes.

    Args:
        task: The object that the trial calls. The same object means the same search.
        output_directory: The search's directory, whose files are no dependencies. If it is None,
            nothing is recorded.
    """
    if output_directory is None or tracing.TRACER.active:  # the latter in a nested search
        yield _get_inactive_recorder()
        return
    recorder = _get_recorder(task, output_directory)
    tracing.TRACER.is_child = False  # a launcher may have forked this process
    tracing.TRACER.library_prefixes = ("<frozen", *get_distribution_prefixes())
    python_path = os.environ.get("PYTHONPATH")
    entries = [os.path.dirname(tracing.__file__), python_path]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, entries))
    os.environ[tracing.SPOOL_VARIABLE] = recorder.spool_path
    recorder.start_trial()
    tracing.TRACER.start(recorder.spool_path, recorder.seen)
    try:
        yield recorder
    finally:
        tracing.TRACER.active = False
        recorder.remove_spool()
        os.environ.pop(tracing.SPOOL_VARIABLE, None)
        os.environ.pop("PYTHONPATH", None)
        if python_path is not None:
            os.environ["PYTHONPATH"] = python_path


def wrap_with_recording(function: Callable[..., Any], output_directory: Path) -> Callable[..., Any]:
    """Return a function that records its dependencies, in whichever process a launcher calls it.

    Args:
        function: What runs one trial of an `Optimizer`.
        output_directory: That optimizer's `output`.
    """
    output_directory = output_directory.absolute()

    @functools.wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        return _call_with_recording(function, output_directory, arguments, keywords)

    return call_function


def _call_with_recording(
    function: Callable[..., Any], output_directory: Path, arguments: Any, keywords: Any
) -> Any:
    with record_dependencies(function, output_directory) as recorder:
        try:
            return function(*arguments, **keywords)
        finally:
            store_dependency_record(output_directory, recorder.collect())


def store_dependency_record(output_directory: Path, record: Mapping[str, Any]) -> None:
    """Store a record, unless it is empty, from a process that cannot append to the journal."""
    if record:
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        with open_atomically(output_directory / RECORDS_DIRECTORY / name) as file:
            file.write(json.dumps(record).encode())
