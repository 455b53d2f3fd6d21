"""Hashes a user's function as format 1 did, to compare it with directories of that format."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from evoarch.identity import digest, files_hash, module_files, with_imports


def compute_source_hashes(function: Callable[..., Any], role: str) -> dict[str, str]:
    """Hash the function's file, the local files that it imports, and its captured constants.

    A script holds the call to `search` too, whose budget may be raised. There, only the functions,
    classes and constants that the function refers to count.
    """
    while isinstance(function, functools.partial):
        function = function.func
    collector = SourceCollector()
    collector.add_object(function)
    files = sorted(files_hash([file]) for file in with_imports(collector.files))
    return {
        f"source of the {role}": digest([collector.script, files]),
        f"source values that the {role} was made with": digest(_get_captured_constants(function)),
    }


class SourceCollector:
    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.script: dict[str, Any] = {}

    def add_object(self, value: Any) -> None:
        """Add a module, function, class or instance."""
        if not inspect.ismodule(value) and "__wrapped__" in dir(value):
            value = inspect.unwrap(value)
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        if name != "__main__":
            if not str(name).startswith("evoarch"):
                self.files.add(Path(getattr(sys.modules.get(name), "__file__", None) or ""))
        elif inspect.isfunction(value):
            self._add_function(value)
        else:
            owner = getattr(value, "__self__", value)
            for member in vars(owner if inspect.isclass(owner) else type(owner)).values():
                if inspect.isfunction(member):
                    self._add_function(member)

    def _add_function(self, function: FunctionType) -> None:
        instructions = list(_iterate_instructions(function.__code__))
        key = digest(
            [(instruction.opname, _format_operand(instruction)) for instruction in instructions]
        )
        if key in self.script:
            return
        self.script[key] = list(filter(_is_constant, function.__defaults__ or ()))
        for instruction in instructions:
            if instruction.opname == "IMPORT_NAME":
                self.files.update(module_files(instruction.argval))
        global_names = {
            instruction.argval
            for instruction in instructions
            if instruction.opname == "LOAD_GLOBAL"
        }
        for name in (global_names & function.__globals__.keys()) - _get_assigned_names(function):
            if _is_constant(value := function.__globals__[name]):
                self.script[name] = value
            else:
                self.add_object(value)


def _get_captured_constants(function: Any) -> dict[str, Any]:
    """Return values as in `objective_for(dataset="cifar100")`, or an object's `self.dataset`."""
    if not inspect.isfunction(function):
        fields = getattr(getattr(function, "__self__", function), "__dict__", {})
        return {name: value for name, value in fields.items() if isinstance(value, str | Path)}
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is still empty
            if _is_constant(cell.cell_contents) and name not in _get_assigned_names(function):
                values[name] = cell.cell_contents
    return values


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield from (
            _iterate_instructions(instruction.argval)
            if isinstance(instruction.argval, CodeType)
            else [instruction]
        )


def _format_operand(instruction: dis.Instruction) -> object:
    """A set's order differs between processes."""
    return (
        sorted(map(repr, instruction.argval))
        if isinstance(instruction.argval, frozenset)
        else instruction.argrepr
    )


def _get_assigned_names(function: FunctionType) -> set[str]:
    """Return the non-local variables that it assigns, which are state rather than settings."""
    stores = ("STORE_DEREF", "STORE_GLOBAL")
    return {
        instruction.argval
        for instruction in _iterate_instructions(function.__code__)
        if instruction.opname in stores
    }


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | Path)
