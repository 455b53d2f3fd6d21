"""The state of a file: metadata for a quick comparison, and a content hash for an exact one."""

# Paths are strings here, because `Path` objects are too slow for 100,000 files.
# ruff: noqa: PTH116, PTH122, PTH123

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from evoarch.identity.scripts import CONFIG_SUFFIXES, MAX_CONFIG_BYTES
from evoarch.identity.sources import hash_with_old_settings, syntax_hash

BLOCK_BYTES = 2**20
SAMPLE_BYTES = 4096
MAX_SAMPLE_COUNT = 256

MAX_HASHED_BYTES = 2**31
"""After this many bytes of one file type, a `FileHasher` reads only samples of further files."""

TIMESTAMP_RESOLUTION_NS = 2 * 10**7
"""A file that was changed more recently may change again without getting a new timestamp."""

BUDGET_ENTRY = re.compile(
    r"""(?i)\b([\w-]{0,30}(?:trial|evals|evaluations|budget)\w*)(["']? *[:= ] *)(\d+)\b(?!\.)"""
)
"""The key, the separator and the value of a budget in a config or on a command line."""


class FileState(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """The `st_ctime_ns`, which a copy cannot preserve. It is 0 if it was too recent to rely on."""

    content_hash: str
    """Starts with the method: `f` for the full content, `s` for samples, `p` for Python syntax."""

    def has_metadata(self, status: os.stat_result) -> bool:
        return self[:3] == (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FileHasher:
    """Reads the states of files, at a bounded cost however large they are."""

    def __init__(self) -> None:
        self._hashed_bytes = Counter[str]()

    def read_state(self, path: str) -> FileState | None:
        """Return None unless `path` is a readable regular file."""
        if (status := stat_regular_file(path)) is None:
            return None
        stored_bytes = min(status.st_size, 512 * getattr(status, "st_blocks", status.st_size))
        suffix = os.path.splitext(path)[1].rstrip("0123456789-")
        fits = stored_bytes <= max(MAX_HASHED_BYTES - self._hashed_bytes[suffix], 4 * SAMPLE_BYTES)
        self._hashed_bytes[suffix] += stored_bytes if fits else 0
        return _read_state(path, status, "p" if path.endswith(".py") else "f" if fits else "s")


def refresh_state(path: str, state: FileState) -> FileState | None:
    """Return the file's current state, hashed like `state`. An untouched file is not read."""
    if (status := stat_regular_file(path)) is None:
        return None
    return state if state.has_metadata(status) else _read_state(path, status, state.content_hash[0])


def has_only_new_settings(
    path: str, old: FileState, old_values: Mapping[float, float], used_words: Set[str]
) -> bool:
    """Return whether a module or a config differs from `old` only in settings such as the budget.

    Args:
        old_values: The former values of the job's settings, by their new values.
        used_words: The keys that the code of trials may read, which must not change.
    """
    if path.endswith(".py"):
        return hash_with_old_settings(Path(path), old_values) == old.content_hash[1:]
    if not path.endswith(CONFIG_SUFFIXES) or os.stat(path).st_size > MAX_CONFIG_BYTES:
        return False

    def restore_entry(match: re.Match[str]) -> str:
        value = None if match[1] in used_words else old_values.get(int(match[3]))
        return match[0] if value is None else f"{match[1]}{match[2]}{value:.0f}"

    content = os.fsencode(BUDGET_ENTRY.sub(restore_entry, os.fsdecode(Path(path).read_bytes())))
    return xxhash.xxh3_64_hexdigest(bytes(8) + content, seed=len(content)) == old.content_hash[1:]


def stat_regular_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _read_state(path: str, status: os.stat_result, method: str) -> FileState | None:
    is_settled = time.time_ns() - status.st_ctime_ns > (
        TIMESTAMP_RESOLUTION_NS if status.st_ctime_ns % 10**9 else 2 * 10**9
    )
    try:
        content_hash = method + _hash_content(path, status.st_size, method)
    except OSError:
        return None
    changed_ns = status.st_ctime_ns if is_settled else 0
    return FileState(status.st_size, status.st_mtime_ns, changed_ns, content_hash)


def _hash_content(path: str, size: int, method: str) -> str:
    if method == "p":
        return syntax_hash(Path(path))
    hasher = xxhash.xxh3_64(seed=size)
    with open(path, "rb", buffering=0) as file:
        if method == "f":
            offsets, length = _iterate_data_offsets(file.fileno(), size), min(size, BLOCK_BYTES)
        else:
            offsets, length = _iterate_sample_offsets(size), SAMPLE_BYTES
        for offset in offsets:
            file.seek(offset)
            block = file.read(length)
            if block != bytes(len(block)):  # so that a sparse file equals its dense copy
                hasher.update(offset.to_bytes(8))
                hasher.update(block)
    return hasher.hexdigest()


def _iterate_sample_offsets(size: int) -> Iterator[int]:
    count = min(MAX_SAMPLE_COUNT, 3 + size // (4 * BLOCK_BYTES))
    return (max(size - SAMPLE_BYTES, 0) * index // (count - 1) for index in range(count))


def _iterate_data_offsets(descriptor: int, size: int) -> Iterator[int]:
    """Yield the offset of each block that is not a hole of a sparse file."""
    offset = 0
    while offset < size:
        yield offset
        offset += BLOCK_BYTES
        if offset < size and hasattr(os, "SEEK_DATA"):
            with suppress(OSError):  # a file system that cannot tell
                if os.lseek(descriptor, offset, os.SEEK_HOLE) == offset:
                    start, offset = offset, size  # the next call fails if only a hole remains
                    offset = os.lseek(descriptor, start, os.SEEK_DATA) // BLOCK_BYTES * BLOCK_BYTES
