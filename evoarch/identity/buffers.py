"""Hashes of arrays, tensors and data frames, computed without copying them."""

import mmap
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

CHUNK_SIZE = 2**16
SAMPLE_SIZE = 4096

MAX_MAPPED_BYTES = 2**26
"""Of a larger memory-mapped array only a sample is hashed. Its file is a dependency."""


class ArrayHashCache(dict[tuple[Any, ...], str]):
    """The hashes of large arrays, by their address and a sample of their values."""

    is_trusted = False
    """Set for a second pass over the same objects, which reads only arrays whose sample changed."""


def hash_chunks(*chunks: Any) -> str:
    """Hash a sequence of strings and buffers."""
    hasher = xxhash.xxh3_64()
    for chunk in chunks:
        hasher.update(chunk.encode(errors="backslashreplace") if isinstance(chunk, str) else chunk)
        hasher.update(b"\0")
    return hasher.hexdigest()


def hash_array(array: np.ndarray, cache: ArrayHashCache) -> str:
    if array.size <= CHUNK_SIZE:
        return _hash_all_elements(array)
    key = (array.__array_interface__["data"], hash_sample(array))
    if not cache.is_trusted or key not in cache:
        cache[key] = _hash_all_elements(array)
    return cache[key]


def hash_sample(array: np.ndarray, sample_size: int = SAMPLE_SIZE) -> str:
    sample = array.flat[:: array.size // sample_size | 1].tobytes()
    return hash_chunks(str((array.dtype, array.shape, array.strides)), sample)


def find_mapped_file(array: np.ndarray) -> tuple[str, int] | None:
    """Return the file of a large memory-mapped array or view, and the view's offset in it."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    is_mapped = isinstance(owner.base, mmap.mmap) and getattr(owner, "filename", None)
    if not is_mapped or owner.mode == "c" or array.nbytes <= MAX_MAPPED_BYTES:
        return None
    return str(owner.filename), owner.offset + array.ctypes.data - owner.ctypes.data


def _hash_all_elements(array: np.ndarray) -> str:
    is_column_major = array.ndim > 1 and array.flags.f_contiguous and not array.flags.c_contiguous
    hasher = xxhash.xxh3_64(f"{array.dtype}{array.shape}{is_column_major}".encode())
    array = array.T if is_column_major else array
    chunks: Any = [array]
    if not array.flags.c_contiguous:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        chunks = np.nditer(array, flags, order="C", buffersize=CHUNK_SIZE)
    for chunk in chunks:
        hasher.update(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def to_arrays(value: Any) -> Iterable[Any] | None:
    """Return the content of a PyTorch tensor or a Polars frame, which pickling would copy."""
    torch, polars = sys.modules.get("torch"), sys.modules.get("polars")
    if torch and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        if tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type
            tensor = tensor.view(torch.int16)
        return [tensor.numpy()]
    if polars and isinstance(value, polars.DataFrame):
        return [value.columns, *value.get_columns()]
    if polars and isinstance(value, polars.Series):
        step = 16 * CHUNK_SIZE
        return (value.slice(start, step).to_numpy() for start in range(0, len(value), step))
    return None
