"""The widths and the parameter count of the network that a cell is built into."""

import functools

import numpy as np

from evoarch import Genotypes, Ints
from evoarch_nasbench101.graphs import (
    INNER,
    OPS,
    get_graph_tables,
    look_up_graphs,
    to_adjacency_matrices,
)

STEM, STACKS, CELLS_PER_STACK, LABELS = 128, (128, 256, 512), 3, 10


def compute_vertex_widths(adjacency: Genotypes, channels: int) -> Ints:
    """Compute each vertex's channels in pruned cells with `channels` outputs. The input gets 0."""
    feeds_output = adjacency[:, 1:-1, -1].astype(np.int64)
    base_width, remainder = np.divmod(
        channels, np.maximum(feeds_output.sum(axis=1, keepdims=True), 1)
    )
    width = np.zeros(adjacency.shape[:2], dtype=np.int64)
    width[:, 1:-1] = feeds_output * (base_width + (feeds_output.cumsum(axis=1) <= remainder))
    for vertex in range(adjacency.shape[1] - 3, 0, -1):
        widest = (adjacency[:, vertex] * width).max(axis=1)
        width[:, vertex] = np.where(feeds_output[:, vertex - 1], width[:, vertex], widest)
    width[:, -1] = channels
    return width


def count_parameters(genotypes: Genotypes) -> Ints:
    """Count the trainable parameters of each genotype's network."""
    (graph, codes), (fixed, by_operation) = look_up_graphs(genotypes), _compute_parameter_tables()
    return fixed[graph] + by_operation[graph[:, None], np.arange(INNER), OPS[codes]].sum(axis=1)


def _count_convolution_parameters(kernel: int, inputs: Ints | int, outputs: Ints | int) -> Ints:
    """Count the parameters of a convolution without bias, and of its batch normalization."""
    return np.asarray((kernel * kernel * inputs + 2) * outputs)


@functools.cache
def _compute_parameter_tables() -> tuple[Ints, Ints]:
    """Return, by graph, the fixed parameters and those of each operation at each inner vertex."""
    adjacency = to_adjacency_matrices(get_graph_tables().bits)
    fixed = np.full(
        len(adjacency), _count_convolution_parameters(3, 3, STEM) + (STACKS[-1] + 1) * LABELS
    )
    by_operation = np.zeros((len(adjacency), INNER, 3), dtype=np.int64)
    for input_channels, channels in zip((STEM, *STACKS), STACKS, strict=False):
        width = compute_vertex_widths(adjacency, channels)
        projected, inner = (adjacency[:, 0] * width).sum(axis=1), width[:, 1:-1]
        fixed += _count_convolution_parameters(1, input_channels, projected)
        fixed += (CELLS_PER_STACK - 1) * _count_convolution_parameters(1, channels, projected)
        for operation, kernel in enumerate((3, 1)):
            by_operation[:, :, operation] += CELLS_PER_STACK * _count_convolution_parameters(
                kernel, inner, inner
            )
    return fixed, by_operation
