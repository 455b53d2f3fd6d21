"""Type aliases for the arrays that components exchange, and fast array operations."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

__all__ = ["least_distances", "one_thread", "put_rows"]

CHUNK_ROWS = 256

Genotypes: TypeAlias = NDArray[Any]
"""A batch of genotypes, with one row per genotype and one column per gene."""

Floats: TypeAlias = NDArray[np.floating[Any]]
"""An array of floating-point numbers."""

Ints: TypeAlias = NDArray[np.integer[Any]]
"""An array of integers."""

Mask: TypeAlias = NDArray[np.bool_]
"""An array of booleans."""

Columns: TypeAlias = dict[str, NDArray[Any]]
"""Arrays of equal length, by name."""

Rng: TypeAlias = np.random.Generator
"""A NumPy random generator."""


def put_rows(target: Genotypes, indices: Ints, rows: Genotypes) -> None:
    """Assign `target[indices] = rows`, several times faster than NumPy does for short rows.

    Args:
        target: A C-contiguous matrix, which is modified in place.
        indices: The indices of the rows to overwrite.
        rows: One new row per index.
    """
    row_dtype = _get_row_dtype(target.strides[0])
    source = np.ascontiguousarray(rows, target.dtype)
    target.view(row_dtype)[:, 0][indices] = source.view(row_dtype)[:, 0]


@functools.cache
def _get_row_dtype(byte_count: int) -> np.dtype[np.void]:
    return np.dtype((np.void, byte_count))


def one_thread() -> AbstractContextManager[Any]:
    """Return a context manager that limits BLAS to one thread.

    Operations on small matrices are then faster, and do not depend on the number of cores.
    """
    return _get_threadpool_controller("scipy.linalg" in sys.modules).limit(
        limits=1, user_api="blas"
    )


@functools.cache
def _get_threadpool_controller(is_scipy_loaded: bool) -> Any:
    """Scan for BLAS libraries. The slow scan is repeated only after SciPy has loaded its copy."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def least_distances(points: Floats, rows: Floats) -> Floats:
    """Compute the squared Euclidean distance from each point to its nearest row.

    Args:
        points: The query points, one per row.
        rows: The reference points, one per row.

    Returns:
        One distance per point. Between bit strings, it equals the Hamming distance.
    """
    norms = np.einsum("ij,ij->i", rows, rows)[:, None]
    minima = np.full(len(points), np.inf)
    with one_thread():
        for start in range(0, len(rows), CHUNK_ROWS):  # a chunk fits in the CPU cache
            partial = (-2 * rows[start : start + CHUNK_ROWS]) @ points.T
            partial += norms[start : start + CHUNK_ROWS]
            np.minimum(minima, partial.min(axis=0), out=minima)
    return minima + np.einsum("ij,ij->i", points, points)
