"""Loads a user's function by name, and calls it."""

import importlib
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evoarch import Context, UserError
from evoarch.errors import unknown
from evoarch.identity import prefer_folder


def load_function(reference: Any, key: str) -> Callable[..., Any]:
    """Resolve a function, `module:function` or `path/file.py:function`, given as option `key`."""
    if callable(reference):
        return reference
    location, _, name = str(reference).rpartition(":")
    if not location or not name:
        raise UserError(f"{key} must be a function, written as module:function, not {reference!r}.")
    file = Path(location)
    directory, module = (file.parent, file.stem) if file.suffix == ".py" else (Path(), location)
    prefer_folder(directory := directory.resolve())
    try:
        found: Any = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UserError(f"{key}: there is no module {module!r} in {directory}.") from None
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if "importlib" not in f.filename
        ]
        lines = [*traceback.format_list(frames[1:]), *traceback.format_exception_only(error)]
        raise UserError(f"{key}: importing {module} failed:\n{''.join(lines).rstrip()}") from None
    if (
        file.suffix == ".py"
        and Path(getattr(found, "__file__", None) or "").resolve() != file.resolve()
    ):
        conflict = f"the name {module!r} is taken by another module: rename your file"
        raise UserError(f"{key}: {conflict if file.exists() else f'there is no file {file}'}.")
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            functions = (n for n, value in vars(found).items() if callable(value) and n[0] != "_")
            raise unknown(f"function in {module}", attribute, functions)
        found = getattr(found, attribute)
    if not callable(found):
        raise UserError(f"{key}: {reference} is not a function.")
    return found


class FunctionTask:
    """Calls a function with the design, and with the context too if it takes one."""

    def __init__(self, reference: Any) -> None:
        self._reference, self.function = reference, load_function(reference, "problem.objective")
        signature = inspect.signature(self.function)
        self._has_keyword_context = "context" in signature.parameters
        self._has_positional_context = not self._has_keyword_context and not _can_bind(
            signature, None
        )
        arguments = (None, None) if self._has_positional_context else (None,)
        if not _can_bind(
            signature, *arguments, **({"context": None} if self._has_keyword_context else {})
        ):
            raise UserError(
                f"The objective must take (design) or (design, context), not {signature}."
            )

    @property
    def takes_context(self) -> bool:
        return self._has_keyword_context or self._has_positional_context

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return FunctionTask, (self._reference,)

    def __call__(self, design: dict[str, Any], context: Context) -> Any:
        if self._has_keyword_context:
            return self.function(design, context=context)
        return (
            self.function(design, context)
            if self._has_positional_context
            else self.function(design)
        )


def _can_bind(signature: inspect.Signature, *arguments: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
