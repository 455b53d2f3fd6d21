"""Graph features of a cell, for smooth surrogates.

They are few on purpose: each further feature is a direction that the surrogate must spend trainings
to rule out.
"""

import functools

import numpy as np

from evoarch import Floats, Genotypes
from evoarch_nasbench101.graphs import OPS, get_graph_tables, look_up_graphs, to_adjacency_matrices
from evoarch_nasbench101.size import count_parameters


def compute_features(genotypes: Genotypes) -> Floats:
    """Compute the log size, the residual edge, the end degrees, and each operation's count."""
    graph, codes = look_up_graphs(genotypes)
    present = (OPS[codes][:, :, None] == range(3)) & get_graph_tables().used[graph][:, :, None]
    columns = [
        np.log(count_parameters(genotypes)),
        _compute_graph_features()[graph],
        present.sum(axis=1) / 2,
    ]
    return np.column_stack(columns).astype(np.float32)


@functools.cache
def _compute_graph_features() -> Floats:
    adjacency = to_adjacency_matrices(get_graph_tables().bits)
    degrees = adjacency[:, 0, 1:-1].sum(axis=1), adjacency[:, 1:-1, -1].sum(axis=1)
    return np.column_stack([2 * adjacency[:, 0, -1], *np.divide(degrees, 2)])
