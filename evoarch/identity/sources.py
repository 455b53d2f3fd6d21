"""The user's source files: which they are, what they import, and their hashes."""

import ast
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evoarch.identity.hashing import digest, files_hash

LOCAL_PLUGIN = "evoarch_local_"
"""The prefix of a local plugin file's module name."""

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
SETTING_WORD = re.compile(rb"trial|eval|budget|repeat|worker|second|timeout|patience", re.I)


def with_imports(
    files: Iterable[Path], beside: bool = False, import_path: Iterable[Path] = ()
) -> set[Path]:
    """Return the user's files among `files`, and all of the user's files that they import.

    Args:
        files: Python source files.
        beside: Whether they are scripts, whose imports are found in their own directories.
        import_path: Further directories in which the imports of scripts are found.
    """
    found, pending = set(), list(files)
    directories = [*(file.parent for file in pending), *import_path] if beside else None
    while pending:
        if (file := pending.pop()) not in found and is_user_file(file):
            found.add(file)
            with suppress(SyntaxError, ValueError):  # it will fail when it is imported, if ever
                pending += _find_imported_files(file, directories)
    return found


def module_files(dotted: str) -> Iterator[Path]:
    """Yield the possible files of a module and of its parent packages, without importing them.

    Args:
        dotted: The module's full name.
    """
    package, *submodules = dotted.split(".")
    with suppress(ImportError, ValueError):
        if not is_evoarch_module(package) and (spec := importlib.util.find_spec(package)):
            yield Path(spec.origin or "")
            for directory in spec.submodule_search_locations or ():
                yield from _iterate_candidate_files(Path(directory), submodules)


def _iterate_candidate_files(directory: Path, names: list[str]) -> Iterator[Path]:
    for name in names:
        yield directory / f"{name}.py"
        directory /= name
        yield directory / "__init__.py"


def _find_imported_files(file: Path, directories: list[Path] | None) -> Iterator[Path]:
    for level, name in _parse_imports(file.read_bytes()):
        search_path = file.parents[level - 1 : level] if level else directories
        if search_path is None:
            yield from module_files(name)
        for directory in search_path or ():
            yield from _iterate_candidate_files(directory, name.split("."))


@functools.lru_cache(maxsize=1024)
def _parse_imports(source: bytes) -> list[tuple[int, str]]:
    """List each imported name, after the number of leading dots of a relative import."""
    imports = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    return imports


def is_user_file(file: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    is_library = is_installed or file.is_relative_to(_STANDARD_LIBRARY)
    return file.suffix == ".py" and not is_library and file.is_file()


def is_evoarch_module(module: str) -> bool:
    """Return whether a module belongs to the framework or to an installed plugin."""
    package = module.partition(".")[0]
    return package == "evoarch" or (package.startswith("evoarch") and package in _find_packages())


@functools.cache
def _find_packages() -> dict[str, Path | None]:
    """Map the name of each plugin package to its directory if it is built in, and else to None."""
    packages: dict[str, Path | None] = {}
    for entry_point in importlib.metadata.entry_points(group="evoarch"):
        name = entry_point.module.partition(".")[0]
        is_built_in = entry_point.dist and entry_point.dist.name == "evoarch"
        if is_built_in and (spec := importlib.util.find_spec(name)) and spec.origin:
            siblings = () if packages.get(name) else Path(spec.origin).parents[1].glob("evoarch_*")
            packages |= {directory.name: directory for directory in siblings}
        packages.setdefault(name, None)
    return packages


@functools.cache
def get_distribution_prefixes() -> tuple[str, ...]:
    """Return the directories of evoarch's distribution, which may be an editable install."""
    plugins = [directory for directory in _find_packages().values() if directory]
    hydra_plugins = {directory.with_name("hydra_plugins") for directory in plugins}
    directories = (Path(__file__).parents[1], *plugins, *hydra_plugins)
    return tuple(f"{directory}{os.sep}" for directory in directories)


def get_module_file(module: str | None) -> Path:
    return Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")


def iterate_loaded_files() -> Iterator[str]:
    """Yield the files of the imported modules that are not installed."""
    standard_library = f"{_STANDARD_LIBRARY}{os.sep}"
    for module in list(sys.modules.values()):
        with suppress(AttributeError, KeyError, TypeError):  # `getattr` would load a lazy module
            path = object.__getattribute__(module, "__dict__")["__file__"]
            if "site-packages" not in path and not path.startswith(standard_library):
                yield path


def syntax_hash(file: Path) -> str:
    """Hash a Python file, ignoring its comments, docstrings and layout.

    Args:
        file: If it is not valid Python, its bytes are hashed.
    """
    try:
        return _hash_source(file.read_bytes())
    except (SyntaxError, ValueError):
        return files_hash([file])


@functools.lru_cache(maxsize=1024)
def _hash_source(source: bytes) -> str:
    return digest(ast.unparse(_parse_without_docstrings(source)))


def hash_with_old_settings(file: Path, old_values: Mapping[float, float]) -> str:
    """Return the `syntax_hash` that a file had before settings such as the budget were edited.

    Args:
        old_values: By new value. They are restored in lines with a word such as "trials".
    """
    with suppress(SyntaxError, ValueError):
        tree = _parse_without_docstrings(source := file.read_bytes())
        lines = source.splitlines()
        for node in ast.walk(tree):
            is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
            constant: Any = node
            if is_number and SETTING_WORD.search(lines[constant.lineno - 1]):
                constant.value = type(constant.value)(
                    old_values.get(constant.value, constant.value)
                )
        return digest(ast.unparse(tree))
    return files_hash([file])


def _parse_without_docstrings(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                statement
                for statement in body
                if not (isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant)
            ]
    return tree


def prefer_folder(folder: Path) -> None:
    """Make imports find a directory's modules, even if others of those names were imported.

    Args:
        folder: The directory, as an absolute path without symbolic links.
    """
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    for package in {name.partition(".")[0] for name in sys.modules} - {"__main__", "__mp_main__"}:
        is_shadowed = (folder / f"{package}.py").is_file() or (folder / package).is_dir()
        if is_shadowed and not is_evoarch_module(package):
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                file = get_module_file(name)
                if is_user_file(file) and _get_import_root(name, file.resolve()) != folder:
                    sys.modules.pop(name, None)
                    sys.modules.pop(package, None)  # a namespace package refers to its modules


def _get_import_root(module: str, file: Path) -> Path:
    return file.parents[module.count(".") + (file.stem == "__init__")]
