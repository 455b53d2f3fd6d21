"""Look-up tables over all 2²¹ wirings, so that pruning and keying a batch take a few gathers.

A genotype packs into `bits` (its 21 edges) and a `code` (its five operations, in base 3). A *graph*
is a valid wiring with nothing left to prune; its unused inner vertices have no edges.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from evoarch import Genotypes, Ints, Mask

OPERATIONS = ("conv3x3-bn-relu", "conv1x1-bn-relu", "maxpool3x3")
VERTICES, INNER, MAX_EDGES = 7, 5, 9
TAILS, HEADS = np.triu_indices(VERTICES, 1)
EDGES = len(TAILS)
WIRINGS, CODES = 2**EDGES, 3**INNER
ARCHITECTURE_COUNT = 423_624

_BITS, _DIGITS = 2 ** np.arange(EDGES), 3 ** np.arange(INNER)
_PACKING = np.zeros((EDGES + INNER, 2), dtype=np.float32)
_PACKING[:EDGES, 0], _PACKING[EDGES:, 1] = _BITS, _DIGITS

OPS = (np.arange(CODES)[:, None] // _DIGITS % 3).astype(np.int8)
"""The operations of each code."""

ORDERS = np.array(list(itertools.permutations(range(INNER))))
"""Every renumbering of the inner vertices, as the new position of each."""

RECODED = _DIGITS[ORDERS] @ OPS.T.astype(np.int64)
"""A code under each renumbering: `RECODED[order, code]`."""


def pack_genotypes(genotypes: Genotypes) -> tuple[Ints, Ints]:
    """Return each genotype's edges as one integer, and its operations as another."""
    packed = genotypes.astype(np.float32).dot(_PACKING).astype(np.intp)
    return packed[:, 0], packed[:, 1]


def unpack_edges(bits: Ints) -> Genotypes:
    octets = bits.astype("<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(octets, axis=1, count=EDGES, bitorder="little").view(np.int8)


def unpack_genotypes(bits: Ints, codes: Ints) -> Genotypes:
    """Return the genotypes with these packed edges and operations."""
    return np.hstack([unpack_edges(bits), OPS[codes]])


def to_adjacency_matrices(bits: Ints) -> Genotypes:
    """Return the 7×7 adjacency matrix of each wiring."""
    matrix = np.zeros((len(bits), VERTICES, VERTICES), dtype=np.int8)
    matrix[:, TAILS, HEADS] = unpack_edges(bits)
    return matrix


@functools.cache
def _get_renumbering_matrix() -> np.ndarray:
    """Return each edge's bit under each renumbering, or `WIRINGS` if it would point backwards."""
    value = np.full((VERTICES, VERTICES), float(WIRINGS), dtype=np.float32)
    value[TAILS, HEADS] = _BITS
    positions = np.column_stack([np.zeros(len(ORDERS), int), ORDERS + 1, np.full(len(ORDERS), 6)])
    return value[positions[:, TAILS], positions[:, HEADS]].T


def renumber_wirings(bits: Ints) -> Ints:
    """Return each wiring under all 120 renumberings. From `WIRINGS` up, one is not triangular."""
    return (unpack_edges(bits).astype(np.float32) @ _get_renumbering_matrix()).astype(np.int32)


class GraphTables(NamedTuple):
    """The look-up tables. Unless stated otherwise, a field is indexed by graph."""

    index_by_wiring: Ints
    """By wiring: the index of the graph that it prunes to, or -1 if it is not valid."""

    bits: Ints
    used: Mask
    """Which inner vertices it keeps."""

    compact_bits: Ints
    """Its wiring with the kept vertices moved to the front."""

    compacting_order: Ints
    """The renumbering that does so."""

    shape: Ints
    """The index of its isomorphism class, ignoring the operations."""

    shaping_order: Ints
    """The renumbering that gives the shape's wiring."""

    keys: Ints
    """By shape and code: the least `bits * CODES + code` of any genotype of that architecture."""


@functools.cache
def get_graph_tables() -> GraphTables:
    pruned, valid = _prune_all_wirings()
    bits = np.flatnonzero(valid & (pruned == np.arange(WIRINGS, dtype=np.int32)))
    graph_indices = np.zeros(WIRINGS, dtype=np.int32)
    graph_indices[bits] = np.arange(len(bits))
    used, forms, rows = _find_used_vertices(bits), renumber_wirings(bits), np.arange(len(bits))
    positions = np.argsort(np.argsort(~used, axis=1, kind="stable"), axis=1)
    weights = INNER ** np.arange(INNER)[::-1]
    compacting_order = (ORDERS @ weights).searchsorted(positions @ weights)
    shaping_order = forms.argmin(axis=1)
    shapes, shape = np.unique(forms[rows, shaping_order], return_inverse=True)
    index_by_wiring = np.where(valid, graph_indices[pruned], -1)
    compact_bits = forms[rows, compacting_order]
    return GraphTables(
        index_by_wiring,
        bits,
        used,
        compact_bits,
        compacting_order,
        shape,
        shaping_order,
        _compute_keys(shapes),
    )


def _prune_all_wirings() -> tuple[Ints, Mask]:
    """Return each wiring without the edges on no input-output path, and whether it is valid."""
    wirings = np.arange(WIRINGS, dtype=np.int32)
    successors = [
        ((wirings >> int(TAILS.searchsorted(v))) << (v + 1)).astype(np.uint8) & 127
        for v in range(6)
    ]
    reachable_from_input = np.full(WIRINGS, 1, np.uint8)
    leading_to_output = np.full(WIRINGS, 64, np.uint8)
    for vertex in range(6):
        reachable_from_input |= successors[vertex] * (reachable_from_input >> vertex & 1)
    for vertex in reversed(range(6)):
        leading_to_output |= (successors[vertex] & leading_to_output > 0).view(np.uint8) << vertex
    vertex_sets = np.arange(128)[:, None]
    edges_within = ((vertex_sets >> TAILS & vertex_sets >> HEADS & 1) @ _BITS).astype(np.int32)
    pruned = wirings & edges_within[reachable_from_input & leading_to_output]
    return pruned, (pruned > 0) & (np.bitwise_count(pruned) <= MAX_EDGES)


def _find_used_vertices(bits: Ints) -> Mask:
    return to_adjacency_matrices(bits)[:, 1:-1].sum(axis=2) > 0


def _compute_keys(shapes: Ints) -> Ints:
    """Return, by shape and code, the smallest packed genotype among the shape's symmetries."""
    codes = (_find_used_vertices(shapes) * _DIGITS) @ OPS.T.astype(np.int64)
    min_codes = codes.copy()
    for order, symmetric in enumerate((renumber_wirings(shapes) == shapes[:, None]).T):
        min_codes[symmetric] = np.minimum(min_codes[symmetric], RECODED[order][codes[symmetric]])
    return shapes[:, None].astype(np.int64) * CODES + min_codes


def look_up_graphs(genotypes: Genotypes) -> tuple[Ints, Ints]:
    """Return the graph index (-1 if invalid) and the operation code of each genotype."""
    if len(genotypes) == 1 and genotypes.dtype == np.int8:
        return _look_up_single(genotypes.tobytes())
    return _look_up_batch(genotypes)


def _look_up_batch(genotypes: Genotypes) -> tuple[Ints, Ints]:
    bits, codes = pack_genotypes(genotypes)
    return get_graph_tables().index_by_wiring[bits], codes


@functools.lru_cache(maxsize=4096)
def _look_up_single(genotype: bytes) -> tuple[Ints, Ints]:
    """Look up one genotype with a cache, as a single run needs each offspring three times."""
    return _look_up_batch(np.frombuffer(genotype, np.int8)[None])


def compact_cells(genotypes: Genotypes) -> tuple[Ints, Ints, Ints]:
    """Return each pruned cell's bits, code and inner vertex count. The output stays vertex 6."""
    (graph, codes), table = look_up_graphs(genotypes), get_graph_tables()
    inner = table.used[graph].sum(axis=1)
    return (
        table.compact_bits[graph],
        RECODED[table.compacting_order[graph], codes] % 3**inner,
        inner,
    )


def from_keys(keys: Ints) -> Genotypes:
    return unpack_genotypes(*np.divmod(keys, CODES))


def list_all_keys() -> Ints:
    return np.unique(get_graph_tables().keys)
