"""Conversion of settings to JSON values, and hashes of values and files."""

import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

MAX_SETTING_LENGTH = 1000


def to_json_value(value: Any) -> Any:
    """Convert to JSON data that is the same in every process. A function becomes its name."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.longdouble):
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        return to_json_value(value.tolist())
    if isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json_value(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, functools.partial):
        function, arguments, keywords = to_json_value([value.func, value.args, value.keywords])
        return f"{function} with {arguments} {keywords}"
    if hasattr(value, "__qualname__") and hasattr(value, "__module__"):
        return f"{value.__module__}:{value.__qualname__}"
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def is_json_value(value: Any) -> bool:
    """Return whether `value` is a setting that can be stored as it is, rather than code or data."""
    if isinstance(value, Mapping | list | tuple | range):
        items = value.values() if isinstance(value, Mapping) else value
        return len(value) <= MAX_SETTING_LENGTH and all(map(is_json_value, items))
    return value is None or isinstance(value, str | int | float | os.PathLike | np.generic)


def to_setting_value(value: Any) -> Any:
    """Convert like `to_json_value`, but only name code and data, which a `Snapshot` hashes."""
    while isinstance(value, functools.partial):
        value = value.func
    if is_json_value(value) or isinstance(getattr(value, "__qualname__", None), str):
        return to_json_value(value)
    return to_json_value(type(value))


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Use dotted keys as on the command line, where `problem` holds the name. Omit unset keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        inner = value.items() if isinstance(value, Mapping) else [("name", value)]
        for name, item in inner:
            if key == "limits":
                flat |= {f"limits.{name}.{side}": bound for side, bound in item.items()}
            else:
                flat[key if name == "name" else f"{key}.{name}"] = item
    return {key: value for key, value in flat.items() if value is not None}


def digest(value: Any) -> str:
    """Hash a value by its JSON form.

    Args:
        value: JSON-serializable data. Any other object counts by its name or `repr`.
    """
    text = json.dumps(to_json_value(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def files_hash(files: Iterable[Path]) -> str:
    """Hash the contents of files.

    Args:
        files: Their order counts, and their names do not.
    """
    hashes = []
    for path in files:
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


@functools.cache
def hash_source(module: str) -> str:
    """Hash a module's file or a package's Python files, as they were at the first call."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if not file.is_file():
        return "no file"
    return files_hash(sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file])
