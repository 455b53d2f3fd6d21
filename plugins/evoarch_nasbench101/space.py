"""The search space: a graph of up to 7 vertices and 9 edges, with an operation at each vertex."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evoarch import Columns, Floats, Gene, Genotypes, Ints, Mask, Rng, Space
from evoarch.spaces import Paths
from evoarch_benchmarks.common.drawing import draw_graph
from evoarch_nasbench101 import graphs
from evoarch_nasbench101.features import compute_features
from evoarch_nasbench101.graphs import CODES, HEADS, INNER, OPERATIONS, OPS, TAILS, WIRINGS
from evoarch_nasbench101.official_form import from_cells, to_cells
from evoarch_nasbench101.size import count_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHORT_NAMES = dict(
    zip(
        ("input", *OPERATIONS, "output"),
        ("in", "conv\n3×3", "conv\n1×1", "pool\n3×3", "out"),
        strict=True,
    )
)
_MOVES_ONLY_USED_VERTICES = np.array(
    [np.equal(graphs.ORDERS, range(INNER))[:, n:].all(axis=1) for n in range(6)]
)
"""By the number of inner vertices: which renumberings move only those."""


class CellSpace(Space):
    """Genotypes of 21 edge bits and five operations. Isomorphic cells share a key."""

    constrained = True
    free = ("params",)

    def __init__(self) -> None:
        edges = [Gene(f"edge_{t}_{h}", 2, group="edge") for t, h in zip(TAILS, HEADS, strict=True)]
        super().__init__([*edges, *(Gene(f"op_{v}", len(OPERATIONS)) for v in range(1, INNER + 1))])
        self.dtype = np.int8

    def sample(self, count: int, rng: Rng) -> Genotypes:
        valid = _get_valid_wirings()
        picks = (rng.random((2, count)) * [[len(valid)], [CODES]]).astype(np.intp)
        return graphs.unpack_genotypes(valid[picks[0]], picks[1])

    def valid(self, genotypes: Genotypes) -> Mask:
        return graphs.look_up_graphs(genotypes)[0] >= 0

    def keys(self, genotypes: Genotypes) -> Ints:
        (graph, codes), table = graphs.look_up_graphs(genotypes), graphs.get_graph_tables()
        return table.keys[table.shape[graph], graphs.RECODED[table.shaping_order[graph], codes]]

    def text(self, genotypes: Genotypes) -> list[str]:
        """The pruned cell: the row-major matrix, a colon, and a digit for each inner operation."""
        texts = np.empty(len(genotypes), dtype=object)
        for rows, adjacency, ops in to_cells(genotypes):
            colon = np.full((len(rows), 1), ord(":") - ord("0"), dtype=np.int8)
            characters = np.hstack([adjacency.reshape(len(rows), -1), colon, ops]) + ord("0")
            texts[rows] = list(
                map(bytes.decode, characters.view(f"S{characters.shape[1]}")[:, 0].tolist())
            )
        return texts.tolist()

    def parse(self, texts: Sequence[str]) -> Genotypes:
        fields = [text.partition(":") for text in texts]
        return from_cells([field[0] for field in fields], [field[2] for field in fields])

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        """The pruned cell as the official library takes it: `matrix` and `ops`."""
        _, adjacency, ops = next(to_cells(genotype[None]))
        names = ["input", *(OPERATIONS[op] for op in ops[0]), "output"]
        return {"matrix": adjacency[0].tolist(), "ops": names}

    def genotype(self, design: dict[str, Any]) -> Genotypes:
        adjacency = "".join(str(int(bit)) for row in design["matrix"] for bit in row)
        ops = "".join(str(OPERATIONS.index(name)) for name in design["ops"][1:-1])
        return from_cells([adjacency], [ops])[0]

    def encode(self, genotypes: Genotypes) -> Floats:
        (graph, codes), (edges, vertices) = graphs.look_up_graphs(genotypes), _get_encoding_tables()
        ops = OPS[graphs.RECODED[graphs.get_graph_tables().compacting_order[graph], codes]]
        one_hots = (ops[:, :, None] == range(3)).reshape(-1, 3 * INNER) & vertices[graph]
        return np.concatenate([one_hots, edges[graph]], axis=1, dtype=np.float32)

    def isomorphs(self, genotypes: Genotypes) -> tuple[Genotypes, Ints]:
        bits, codes, inner = graphs.compact_cells(genotypes)
        forms = graphs.renumber_wirings(bits)
        source_rows, order = np.nonzero((forms < WIRINGS) & _MOVES_ONLY_USED_VERTICES[inner])
        recoded = graphs.RECODED[order, codes[source_rows]]
        packed = (source_rows * WIRINGS + forms[source_rows, order]) * CODES + recoded
        source_rows, cell = np.divmod(np.unique(packed), WIRINGS * CODES)
        return graphs.from_keys(cell), source_rows

    def paths(self, genotypes: Genotypes) -> Paths:
        bits, codes = graphs.pack_genotypes(genotypes)
        adjacency, ops = graphs.to_adjacency_matrices(bits) > 0, OPS[codes].astype(np.intp)
        paths_by_vertex = [np.zeros((len(genotypes), 1), np.intp)]
        for head in range(1, INNER + 2):
            incoming_paths = np.hstack(
                [
                    np.where(adjacency[:, tail, [head]], paths_by_vertex[tail], -1)
                    for tail in range(head)
                ]
            )
            if head <= INNER:
                paths_by_vertex.append(
                    np.where(incoming_paths < 0, -1, 3 * incoming_paths + ops[:, [head - 1]] + 1)
                )
        return Paths(incoming_paths, len(OPERATIONS), INNER)

    def features(self, genotypes: Genotypes) -> Floats:
        return compute_features(graphs.from_keys(self.keys(genotypes)))

    def descriptors(self, genotypes: Genotypes) -> Columns:
        return {"params": count_parameters(genotypes)}

    def draw(self, genotype: Genotypes, axes: "Axes") -> None:
        design = self.design(genotype)
        nodes = {
            vertex: (SHORT_NAMES[name], vertex, 0) for vertex, name in enumerate(design["ops"])
        }
        edges = [(tail, head, "") for tail, head in np.argwhere(design["matrix"])]
        draw_graph(axes, nodes, edges, bend=0.5)


@functools.cache
def _get_valid_wirings() -> Ints:
    return np.flatnonzero(graphs.get_graph_tables().index_by_wiring >= 0).astype(np.int32)


@functools.cache
def _get_encoding_tables() -> tuple[Genotypes, Mask]:
    """Return, by graph, its padded upper triangle and the one-hot columns that it uses."""
    table = graphs.get_graph_tables()
    adjacency, inner = graphs.to_adjacency_matrices(table.compact_bits), table.used.sum(axis=1)
    to_output = adjacency[:, :, -1].copy()
    adjacency[:, :, -1] = 0
    adjacency[np.arange(len(inner)), :, inner + 1] = to_output
    return adjacency[:, TAILS, HEADS], np.arange(INNER).repeat(3) < inner[:, None]
