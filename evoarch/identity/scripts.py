"""Lists the strings in scripts and configs, which may name files that no hook sees opened."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evoarch.identity.variables import find_variable_references

__all__ = ["scan_file", "scan_shell_code"]

SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".r", ".jl", ".js", ".lua", ".rb", ".pl", ".m")
CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".env")
MAX_SCRIPT_BYTES = 2**20
MAX_CONFIG_BYTES = 2**16
MAX_CONFIG_COUNT = 20
"""More files of these types in one directory are the samples of a data set."""

MAX_SCANNED_COUNT = 500

_MAKEFILE_NAMES = ("Makefile", "makefile", "GNUmakefile")
_COMMENT = re.compile(r"(?m)^\s*#.*")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_WORD = re.compile(r"""[^\s"'=<>|&;(),`\[\]]+""")
_MESSAGE = re.compile(r"\b(?:echo|printf) [^$`<>|;&\n]*")
_REDIRECTION = re.compile(r"""> *["']?([^\s"'<>|;&]+)""")
_DIRECTORY_PREFIX = re.compile(r"^(\$\{?\w+\}?)?/")
_BASE_DIRECTORY = re.compile(r"""(?:\bcd +|\bpushd +|PATH=)["']?([^\s"';&|]+)""")
_CONFIG_KEY = re.compile(r"""["']?\b[\w.-]+["']? *[:=]""")
_OUTPUT_ENTRY = re.compile(
    r"""(?i)(?<![a-z])(?:out(?:put)?|save|log|result)s?(?:[_-]?(?:dir|path|file)\w*)?"""
    r"""["']? *[:=] *[^\s,]+"""
)


class FileReferences(NamedTuple):
    strings: set[str]
    variables: set[str]
    base_directories: set[str]
    """What a shell script changes to or puts on a search path. They may be relative."""


def select_scanned_files(paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that may be scripts, Python modules or configs."""
    scripts, configs = [], []
    for path in paths:
        name = path.rpartition(os.sep)[2]
        if name.lower().endswith((*SCRIPT_SUFFIXES, ".py")) or name in _MAKEFILE_NAMES:
            scripts.append(path)
        elif name.endswith(CONFIG_SUFFIXES) or "." not in name:
            configs.append(path)
    counts = Counter(path.rpartition(os.sep)[0] for path in configs)
    configs = [path for path in configs if counts[path.rpartition(os.sep)[0]] <= MAX_CONFIG_COUNT]
    return [*scripts, *configs][:MAX_SCANNED_COUNT]


def is_config_file(path: str) -> bool:
    return path.endswith(CONFIG_SUFFIXES) and not path.endswith(".env")


def scan_file(path: str) -> FileReferences:
    """Return what one of the `select_scanned_files` names."""
    file, text = Path(path), ""
    with suppress(OSError):
        if file.stat().st_size < (MAX_CONFIG_BYTES if is_config_file(path) else MAX_SCRIPT_BYTES):
            text = file.read_text(errors="replace")
    if file.suffix == ".py":
        return FileReferences(_list_python_strings(text), find_variable_references(text), set())
    if is_config_file(path):
        text = _COMMENT.sub("", text)
        values = _CONFIG_KEY.sub("", _OUTPUT_ENTRY.sub("", text))
        return FileReferences(_split_words(values), find_variable_references(text), set())
    is_script = "." in file.name or file.name in _MAKEFILE_NAMES or text.startswith("#!")
    return scan_shell_code(text if is_script else "")


def scan_shell_code(text: str) -> FileReferences:
    """Return what a command line, or a script in any language but Python, names."""
    text = _COMMENT.sub("", text)
    variables = find_variable_references(text) | set(re.findall(r"\$\{?([a-z]\w*)", text))
    directories = {part for found in _BASE_DIRECTORY.findall(text) for part in found.split(":")}
    strings = _split_words(_MESSAGE.sub("", _BASE_DIRECTORY.sub("", text)))
    strings -= set(_REDIRECTION.findall(text))
    strings |= {_DIRECTORY_PREFIX.sub("", string) for string in strings}  # as in $ROOT/data.csv
    for module in re.findall(r"\s-m +([\w.]+)", text):
        strings |= {module.replace(".", "/") + ending for ending in (".py", "/__main__.py")}
    if "make" in strings:
        strings.update(_MAKEFILE_NAMES)
    return FileReferences(strings, variables, directories)


def _split_words(text: str) -> set[str]:
    return {*_WORD.findall(text), *(match[2] for match in _QUOTED.finditer(text))}


def _list_python_strings(source: str) -> set[str]:
    with suppress(SyntaxError, ValueError):
        values = (n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant))
        return {value for value in values if isinstance(value, str)}
    return set()
