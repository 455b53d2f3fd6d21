"""Finds the existing paths that code names or captures. Native readers open them unobserved."""

# Paths are strings here, because `Path` objects are too slow for 100,000 files.
# ruff: noqa: PTH109, PTH110, PTH111, PTH112, PTH113, PTH117, PTH118, PTH207, PTH208

import glob
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from evoarch.identity.sources import get_distribution_prefixes
from evoarch.identity.tracer.sitecustomize import is_library_path

_SKIPPED_SUFFIXES = (".py", ".pyc", ".ipynb", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".log")
"""Logs, and files that Python reads, which the audit hook observes if a trial needs them."""

_SKIPPED_MARKERS = {"job.json", ".hydra", "pyvenv.cfg", "conda-meta"}
"""A directory with one of these entries holds results or an environment."""

_INTERNAL_ENTRIES = (
    *("evaluations/", "journals/", "checkpoints/", "slurm/", "report/", "job.json", "."),
    *(f"{name}.parquet" for name in ("runs", "history", "known", "curves", "times")),
)
"""What the names of evoarch's own entries in an output directory start with."""

_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%\d*[ds]")
_NAME_ENDING = re.compile(r"(?:[_-][\w-]*)?(?:\.[a-z]\w{0,7})+")


def list_excluded_prefixes(output_directory: str) -> tuple[str, ...]:
    """Return what the paths of evoarch's code and results start with. They are no inputs."""
    entries = (os.path.join(output_directory, entry) for entry in _INTERNAL_ENTRIES)
    return (*entries, *get_distribution_prefixes())


class PathFinder:
    """Resolves strings to roots: absolute paths of files or directories, or glob patterns."""

    def __init__(self, output_directory: str) -> None:
        self._excluded_prefixes = list_excluded_prefixes(output_directory)
        anchors = (os.getcwd(), output_directory, os.path.expanduser("~"), sys.prefix)
        self._anchors = [os.path.join(path, "") for path in (*anchors, tempfile.gettempdir())]

    def find_roots(self, strings: Set[str], base_directories: Iterable[str]) -> set[str]:
        """Resolve `strings` from `base_directories`, and from project directories among them."""
        texts = {os.path.expanduser(s) for s in strings if s.isprintable() and s.strip(" /*")}
        roots = {os.path.normpath(t) for t in texts if os.path.isabs(t) and os.path.exists(t)}
        bases = {*base_directories, *filter(self._is_too_broad, roots)}
        texts |= {re.sub(r"^\$\{[^{}]*\}/", "", text) for text in texts if text[0] == "$"}
        templates = {_PLACEHOLDER.sub("*", text) for text in texts if "." in text or "/" in text}
        patterns = {template for template in templates if "*" in template}
        endings = set(filter(_NAME_ENDING.fullmatch, texts))
        if endings:  # the pieces of an f-string, such as "data/fold_" and ".parquet"
            starts = [text for text in texts if "/" in text[:-1] and "." not in text[-8:]]
            patterns |= {f"{start}*{ending}" for start in starts[:100] for ending in endings}
        for base in bases:
            roots.update(_resolve_names(base, texts, tuple(endings)))
        roots = {root for root in roots if self.is_compared(root) and not self._is_too_broad(root)}
        has_directory = any(map(os.path.isdir, roots))  # which "*.csv" is then meant for
        for pattern in sorted(patterns)[:1000]:
            if _is_specific_pattern(pattern) and not (has_directory and pattern[0] == "*"):
                paths = {os.path.normpath(os.path.join(glob.escape(b), pattern)) for b in bases}
                roots.update(path for path in paths if next(self.iterate_files(path), None))
        return roots

    def find_text_files(self, strings: Set[str], base_directories: Iterable[str]) -> set[str]:
        """Resolve the names of sources and configs, which a shell script reads unobserved."""
        names = {s for s in strings if s.endswith(_SKIPPED_SUFFIXES) and not s.endswith(".log")}
        paths = {os.path.normpath(os.path.join(b, n)) for b in base_directories for n in names}
        return {path for path in paths if os.path.isfile(path) and self.is_user_path(path)}

    def is_compared(self, path: str) -> bool:
        return self.is_user_path(path) and not path.endswith(_SKIPPED_SUFFIXES)

    def is_user_path(self, path: str) -> bool:
        directory = f"{path}{os.sep}"
        return not directory.startswith(self._excluded_prefixes) and not is_library_path(directory)

    def iterate_files(self, root: str) -> Iterator[str]:
        """Yield the files of a root, except hidden ones and those of other searches."""
        if os.path.isfile(root):
            yield root
        elif os.path.isdir(root):
            yield from self._walk_directory(root, set())
        elif "*" in root:
            matches = glob.iglob(root, recursive=True)
            yield from (path for path in matches if self.is_compared(path) and os.path.isfile(path))

    def _walk_directory(self, directory: str, visited: set[str]) -> Iterator[str]:
        target = os.path.realpath(directory)
        if target in visited or not self.is_compared(directory) or self._is_too_broad(target):
            return
        visited.add(target)
        with suppress(OSError):
            entries = list(os.scandir(directory))
            if _SKIPPED_MARKERS.isdisjoint(entry.name for entry in entries):
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.endswith(_SKIPPED_SUFFIXES):
                        continue
                    if entry.is_dir():
                        yield from self._walk_directory(entry.path, visited)
                    else:
                        yield entry.path

    def _is_too_broad(self, path: str) -> bool:
        """Return whether `path` is or contains the project, the home or the output directory."""
        prefix = path.rstrip(os.sep) + os.sep
        return any(anchor.startswith(prefix) for anchor in self._anchors)


def _resolve_names(base: str, texts: Set[str], endings: tuple[str, ...]) -> Iterator[str]:
    """Yield the existing paths in `base` that are a text, or start and end with one."""
    with suppress(OSError):
        entries = {*os.listdir(base), os.curdir, os.pardir}
        for text in texts:
            path = os.path.join(base, text) if text.partition(os.sep)[0] in entries else ""
            if path and os.path.exists(path):
                yield os.path.normpath(path)
        for entry in entries:
            if entry.endswith(endings) and any(entry[:n] in texts for n in range(1, len(entry))):
                yield os.path.join(base, entry)


def _is_specific_pattern(pattern: str) -> bool:
    """Reject a pattern that would walk a whole project, or has nothing but wildcards."""
    has_name = re.search(r"[^\W\d]", pattern) and " " not in pattern
    return bool(has_name) and not re.match(r"[./]*\*(\*|.*/)", pattern)


def list_open_files() -> tuple[set[str], set[str]]:
    """Return the files that this process has open for reading or updating, and for writing."""
    import psutil

    readable, written = set[str](), set[str]()
    with suppress(psutil.Error, OSError):
        for file in psutil.Process().open_files():
            mode = getattr(file, "mode", "r")  # only Linux tells
            (readable if mode.startswith("r") else written).add(file.path)
    return readable, written
