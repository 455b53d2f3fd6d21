"""Loads the plugins, and holds the components that they register."""

import functools
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from evoarch.algorithm import BaseAlgorithm, Study
from evoarch.config import hooks
from evoarch.config.deap_loop import DeapLoop
from evoarch.errors import UserError, unknown
from evoarch.identity.hashing import digest
from evoarch.identity.sources import LOCAL_PLUGIN, get_module_file, prefer_folder
from evoarch.operators import Crossover, Encoding, Initialization, Mutation, Selection, Surrogate
from evoarch.problem import Problem
from evoarch.spaces.space import Space
from evoarch.stopping import Stopping
from evoarch.toolboxes.deap_operators import DeapCrossover, DeapMutation, DeapSelection
from evoarch.toolboxes.functions import FunctionComponent, wrap_function

KINDS: dict[str, type] = {
    "problem": Problem,
    "algorithm": BaseAlgorithm,
    "study": Study,
    "mutation": Mutation,
    "crossover": Crossover,
    "selection": Selection,
    "initialization": Initialization,
    "surrogate": Surrogate,
    "encoding": Encoding,
    "stopping": Stopping,
}
"""The kinds of component that settings name, with their base classes."""

TOOLBOX_KINDS = ("mutation", "crossover", "selection", "initialization", "surrogate", "encoding")
FUNCTION_COMPONENTS: dict[str, type[FunctionComponent]] = {
    base.kind: base for base in (DeapLoop, DeapMutation, DeapCrossover, DeapSelection)
}

_KINDS_BY_HOOK = {
    "problems": ("problem",),
    "algorithms": ("algorithm",),
    "studies": ("study",),
    "operators": ("mutation", "crossover", "selection", "initialization"),
    "surrogates": ("surrogate",),
    "encodings": ("encoding",),
    "stoppings": ("stopping",),
    "spaces": ("space",),
    "data_sources": ("data source",),
    "report_sections": ("report section",),
    "defaults": ("default",),
}
BUILT_IN = "evoarch"


class Entry(NamedTuple):
    value: Any
    package: str


class Registry:
    """The components of every installed plugin and of the local plugin files.

    An installed plugin that fails to load is skipped, with its error in `load_errors`. A local
    file that fails to load raises `UserError`.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self.load_errors: list[str] = []
        self.config_directories: list[Path] = []
        self.entries: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._conflict_messages: dict[tuple[str, str], str] = {}
        self._observers = _create_plugin_manager()
        self.hook = self._observers.hook
        # pluggy's own loader stops at the first broken plugin, and skips a repeated name silently.
        points = [(p.dist.name if p.dist else p.module, p) for p in entry_points(group="evoarch")]
        for package, point in sorted(points, key=lambda pair: (pair[0] != BUILT_IN, pair[0])):
            try:
                self.load_errors += self._add_plugin(point.load(), package)
            except (Exception, SystemExit) as error:
                self.load_errors.append(_format_load_error(package, error))
        for file in files:
            try:
                conflicts = self._add_plugin(_import_file(file), file.name)
            except (Exception, SystemExit) as error:
                raise UserError(_format_load_error(str(file), error)) from error
            if conflicts:
                raise UserError(f"{conflicts[0]} Give it another name.")

    def get(self, kind: str, name: str) -> Any:
        """Return a registered value. Raise `UserError` if `name` is unknown or ambiguous."""
        if (kind, name) in self._conflict_messages:
            raise UserError(f"{self._conflict_messages[kind, name]} Uninstall one of them.")
        if name in self.entries[kind]:
            return self.entries[kind][name].value
        if kind in FUNCTION_COMPONENTS and ("." in name or ":" in name):
            return wrap_function(FUNCTION_COMPONENTS[kind], name)
        raise UserError(
            "\n".join([str(unknown(kind, name, self.entries[kind])), *self.load_errors])
        )

    @property
    def spaces(self) -> dict[str, Callable[[], Space]]:
        return {name: entry.value for name, entry in self.entries["space"].items()}

    def get_component_name(self, kind: str, cls: type) -> str:
        """Return the name under which `cls` is registered, or else its class name."""
        names = (name for name, entry in self.entries[kind].items() if entry.value is cls)
        return next(names, cls.__name__)

    def _add_plugin(self, plugin: object, package: str) -> list[str]:
        """Register all of a plugin's components, or none if it raises. Return name conflicts."""
        validator = _create_plugin_manager()
        validator.register(plugin, package)
        validator.check_pending()
        registrations = list(_iterate_registrations(validator.hook))
        path_lists = validator.hook.evoarch_register_experiments()
        directories = [Path(path) for paths in path_lists for path in paths]
        self._observers.register(plugin, f"{package}:{id(plugin)}")
        self.config_directories += directories
        conflicts = []
        for kind, name, value in registrations:
            existing = self.entries[kind].setdefault(name, Entry(value, package))
            if existing.value is value:
                continue
            conflict = (
                f"The {kind} {name!r} is registered by both {existing.package} and {package}."
            )
            if existing.package == BUILT_IN:
                conflict += f" The one from {package} is ignored."
            else:
                self._conflict_messages[kind, name] = conflict
            conflicts.append(conflict)
        return conflicts


def get_registry(files: Sequence[str] = ()) -> Registry:
    """Return the registry that includes these local plugin files. Each process builds it once."""
    return _get_cached_registry(tuple(Path(file).resolve() for file in files))


_get_cached_registry = functools.cache(Registry)


@functools.cache
def get_built_in_packages() -> set[str]:
    """Return the names of the top-level packages that this distribution installs."""
    points = entry_points(group="evoarch")
    modules = (p.module for p in points if p.dist and p.dist.name == BUILT_IN)
    return {"evoarch", *(module.partition(".")[0] for module in modules)}


def _create_plugin_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("evoarch")
    manager.add_hookspecs(hooks)
    return manager


def _iterate_registrations(hook: Any) -> Iterator[tuple[str, str, Any]]:
    for hook_suffix, kinds in _KINDS_BY_HOOK.items():
        for components in getattr(hook, f"evoarch_register_{hook_suffix}")():
            for name, value in components.items():
                matching_kinds = [
                    kind for kind in kinds if kind not in KINDS or _is_component_class(value, kind)
                ]
                if not matching_kinds:
                    bases = " or ".join(f"evoarch.{get_base_class_name(kind)}" for kind in kinds)
                    raise TypeError(f"{name!r} is not a subclass of {bases}")
                yield matching_kinds[0], name, value


def get_base_class_name(kind: str) -> str:
    return KINDS[kind].__name__.removeprefix("Base")


def _is_component_class(value: Any, kind: str) -> bool:
    return isinstance(value, type) and issubclass(value, KINDS[kind])


@functools.cache
def _import_file(file: Path) -> ModuleType:
    name = LOCAL_PLUGIN + file.stem
    if get_module_file(name).exists() and get_module_file(name) not in (file, Path()):
        name += f"_{digest(file)[:6]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise FileNotFoundError("it is not a .py file that exists")
    prefer_folder(file.parent)  # so that it can import the modules in its directory
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _format_load_error(package: str, error: BaseException) -> str:
    cause = " ".join(str(error).split())
    return f"The plugin {package} could not be loaded: {type(error).__name__}: {cause}"
