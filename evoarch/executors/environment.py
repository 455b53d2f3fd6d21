"""Gives a function in a worker process the environment that it has in the search's process."""

import enum
import functools
import importlib
import logging
import multiprocessing
import os
import pickle
import sys
import types
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from evoarch.config.inputs import get_user_package
from evoarch.config.job import Job
from evoarch.config.registry import get_registry
from evoarch.errors import UserError
from evoarch.executors.logs import Logs
from evoarch.identity.content import ContentHasher
from evoarch.identity.live_functions import get_definitions
from evoarch.identity.members import get_class_attributes
from evoarch.identity.snapshot import Snapshot
from evoarch.identity.sources import syntax_hash
from evoarch.identity.variables import compute_variable_checksums, ignore_worker_variables
from evoarch.support.serialization import can_pickle, deserialize_object, serialize_object

logger = logging.getLogger(__name__)

AttributePath: TypeAlias = tuple[str, str, str]
"""A module's name, the name of a class in it or an empty string, and an attribute's name."""


class ProcessEnvironment(NamedTuple):
    """The state of a process that a module may read when it is imported."""

    argv: list[str]
    import_path: list[str]
    working_directory: Path
    script_path: str | None
    script_module: str | None
    start_method: str | None
    numpy_error_handling: Any
    logs: Logs
    variable_checksums: dict[str, int]

    @classmethod
    def from_current_process(cls) -> "ProcessEnvironment":
        main, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
        return cls(
            list(sys.argv),
            [str(Path(entry).absolute()) for entry in sys.path],
            Path.cwd(),
            getattr(main, "__file__", None),
            getattr(getattr(main, "__spec__", None), "name", None),
            method if method in ("fork", "forkserver", "spawn") else None,  # not joblib's
            np.geterr(),
            Logs.here(),
            compute_variable_checksums(),
        )

    def apply_to_process(self) -> None:
        sys.argv[:] = self.argv
        sys.path[:] = dict.fromkeys([*self.import_path, *sys.path])
        if self.working_directory.is_dir():
            os.chdir(self.working_directory)
        main = sys.modules["__main__"]  # a pool that spawns processes finds the script here
        main.__spec__ = ModuleSpec(self.script_module, None) if self.script_module else None
        if self.script_path:
            main.__file__ = self.script_path
        multiprocessing.set_start_method(self.start_method, force=True)
        np.seterr(**self.numpy_error_handling)
        self.logs.enter()
        ignore_worker_variables(self.variable_checksums)


class WorkerSetup:
    """What the search sends to a new worker.

    The worker imports the user's modules again. It then gets a patch with the values that the
    function reads and that differ there, such as settings that the script has changed.
    """

    def __init__(self, job: Job) -> None:
        problem = job.training_problem
        roots = {"objective": problem.inputs().get("objective")}
        content = ContentHasher(user_package=get_user_package(roots))
        snapshot = Snapshot(roots, content)
        self._values = {
            (module, "", name): x for (module, name), x in content.module_values.items()
        }
        for cls in content.classes:
            for name, value in get_class_attributes(cls).items():
                if not hasattr(value, "__get__") and not isinstance(value, enum.Enum):
                    self._values[cls.__module__, cls.__qualname__, name] = value
        value_hashes = {
            path: ContentHasher()(value)
            for path, value in self._values.items()
            if path[0] != "__main__" and not isinstance(value, types.ModuleType | type)
        }
        files = set() if job.general.ignore_edits else snapshot.find_source_files()
        definitions = [
            definition
            for definition in get_definitions(vars(sys.modules["__main__"])).values()
            if isinstance(definition, type) or definition in content.functions
        ]
        self.payload = pickle.dumps(
            (
                ProcessEnvironment.from_current_process(),
                job.general.plugins,
                {file: syntax_hash(file) for file in files},
                value_hashes,
                serialize_object((problem.task, problem.space.decoder), definitions),
            )
        )
        """The argument of `load_task`."""

        self._patches: dict[tuple[AttributePath, ...], bytes] = {}

    def build_patch(self, paths: tuple[AttributePath, ...]) -> bytes:
        """Return the argument of `apply_patch` for the paths that `load_task` returned."""
        if paths not in self._patches:
            values = {path: self._values[path] for path in paths if can_pickle(self._values[path])}
            for path in (path for path in paths if path not in values):
                name = ".".join(filter(None, path))
                logger.warning("%s cannot be pickled, so each worker uses its own value.", name)
            self._patches[paths] = serialize_object(values)
        return self._patches[paths]


def load_task(payload: bytes) -> tuple[Any, Any, tuple[AttributePath, ...]]:
    """Set up a worker. Return the task, the space's decoder, and the paths that need a patch."""
    environment, plugins, source_hashes, value_hashes, pickled_task = pickle.loads(payload)
    environment.apply_to_process()
    for file, expected_hash in source_hashes.items():
        if file.exists() and syntax_hash(file) != expected_hash:
            raise UserError(
                f"{file} was edited while the search ran, and a new worker would train with the "
                "edit. Undo it, or resume with ignore_edits=true."
            )
    if plugins:
        get_registry(plugins)
    task, decode = deserialize_object(pickled_task)
    differing_paths = []
    for path, expected_hash in value_hashes.items():
        with suppress(ImportError, AttributeError):  # a module or class that has no name here
            if ContentHasher()(vars(_import_owner(path)).get(path[2])) != expected_hash:
                differing_paths.append(path)
    return task, decode, tuple(differing_paths)


def apply_patch(patch: bytes) -> None:
    for path, value in deserialize_object(patch).items():
        setattr(_import_owner(path), path[2], value)


def _import_owner(path: AttributePath) -> Any:
    module_name, class_name, _ = path
    module = sys.modules.get(module_name) or importlib.import_module(module_name)
    return functools.reduce(getattr, filter(None, class_name.split(".")), module)
