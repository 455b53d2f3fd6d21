"""Cells as the official files name them: a pruned matrix, a list of operations, and a hash."""

from collections.abc import Iterator, Sequence
from hashlib import md5

import numpy as np

from evoarch import Genotypes, UserError
from evoarch_nasbench101.graphs import (
    EDGES,
    HEADS,
    INNER,
    OPS,
    TAILS,
    compact_cells,
    to_adjacency_matrices,
)


def to_cells(genotypes: Genotypes) -> Iterator[tuple[np.ndarray, Genotypes, Genotypes]]:
    """Yield, for each size of pruned cell, its rows, adjacency matrices and inner operations."""
    bits, codes, inner = compact_cells(genotypes)
    for size in np.unique(inner):
        rows, kept_vertices = np.flatnonzero(inner == size), [*range(size + 1), 6]
        yield (
            rows,
            to_adjacency_matrices(bits[rows])[:, kept_vertices][:, :, kept_vertices],
            OPS[codes[rows], :size],
        )


def from_cells(adjacency: Sequence[str], operations: Sequence[str]) -> Genotypes:
    """Parse genotypes from row-major 0/1 matrices, and strings of a digit per inner vertex."""
    genotypes = np.zeros((len(adjacency), EDGES + INNER), dtype=np.int8)
    sizes = np.fromiter(map(len, operations), int, len(operations))
    matrix_lengths = np.fromiter(map(len, adjacency), int, len(adjacency))
    is_malformed = (sizes > INNER) | (matrix_lengths != (sizes + 2) ** 2)
    for size in np.unique(sizes[~is_malformed]):
        rows = np.flatnonzero((sizes == size) & ~is_malformed)
        kept_vertices = np.array([*range(size + 1), 6])
        matrix = np.zeros((len(rows), 7, 7), dtype=np.uint8)
        matrix[:, kept_vertices[:, None], kept_vertices] = _parse_digits(adjacency, rows).reshape(
            -1, size + 2, size + 2
        )
        ops = _parse_digits(operations, rows)
        is_malformed[rows] = (matrix > np.triu(np.ones((7, 7), np.uint8), 1)).any(axis=(1, 2))
        is_malformed[rows] |= (ops > 2).any(axis=1)
        genotypes[rows, :EDGES] = matrix[:, TAILS, HEADS]
        genotypes[rows, EDGES : EDGES + size] = ops
    if is_malformed.any():
        row = is_malformed.argmax()
        raise UserError(f"{adjacency[row]!r} with {operations[row]!r} is not a NAS-Bench-101 cell.")
    return genotypes


def _parse_digits(texts: Sequence[str], rows: np.ndarray) -> np.ndarray:
    joined = "".join([texts[row] for row in rows.tolist()]).encode("ascii", "replace")
    return (np.frombuffer(joined, np.uint8) - ord("0")).reshape(len(rows), len(joined) // len(rows))


def official_hashes(genotypes: Genotypes) -> list[str]:
    """Compute the hash by which the official files and other tools identify each cell.

    It is far slower than `CellSpace.keys`, which identifies the same classes.
    """
    hashes = np.empty(len(genotypes), dtype=object)
    for rows, adjacency, operations in to_cells(genotypes):
        hashes[rows] = list(map(compute_official_hash, adjacency.tolist(), operations.tolist()))
    return hashes.tolist()


def compute_official_hash(matrix: list[list[int]], operations: list[int]) -> str:
    """Compute the graph hash of Ying (arXiv 1902.06192) for a pruned cell."""
    vertices = range(len(matrix))
    predecessors = [[u for u in vertices if matrix[u][v]] for v in vertices]
    successors = [[w for w in vertices if matrix[v][w]] for v in vertices]
    labels = [-1, *operations, -2]
    values = [
        _hash_text(str((len(successors[v]), len(predecessors[v]), labels[v]))) for v in vertices
    ]
    for _ in vertices:
        values = [
            _hash_text(
                "".join(sorted([values[u] for u in predecessors[v]]))
                + "|"
                + "".join(sorted([values[w] for w in successors[v]]))
                + "|"
                + values[v]
            )
            for v in vertices
        ]
    return _hash_text(str(sorted(values)))


def _hash_text(text: str) -> str:
    return md5(text.encode(), usedforsecurity=False).hexdigest()
