"""The search space: an operation on each of a cell's six edges."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evoarch import Columns, Floats, Gene, Genotypes, Ints, Rng, Space, UserError
from evoarch.spaces import Paths
from evoarch_benchmarks.common.drawing import draw_graph
from evoarch_nasbench201.cells import (
    DIGIT_VALUES,
    EDGES,
    OPERATIONS,
    PATHS,
    get_cell_indices,
    get_cell_strings,
    get_cells,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TEN_CLASS_BASE = 73_306
SHORT_NAMES = dict(
    zip(OPERATIONS, ("", "skip", "conv\n1×1", "conv\n3×3", "pool\n3×3"), strict=True)
)


class CellSpace(Space):
    """`base` is the parameter count of a network whose cells have no convolution."""

    free = ("params",)

    def __init__(self, base: int = TEN_CLASS_BASE) -> None:
        super().__init__([Gene(f"edge_{tail}_{head}", len(OPERATIONS)) for tail, head in EDGES])
        self.base = base

    def sample(self, count: int, rng: Rng) -> Genotypes:
        all_genotypes = get_cells().genotypes
        return all_genotypes.take((rng.random(count) * len(all_genotypes)).astype(np.intp), axis=0)

    def keys(self, genotypes: Genotypes) -> Ints:
        """The number of a simplified cell of the architecture."""
        return get_cells().keys[genotypes.dot(DIGIT_VALUES)]

    def simplify_genotypes(self, genotypes: Genotypes) -> Genotypes:
        """Return the genotypes with `none` on every edge that lies on no input-output path."""
        return get_cells().genotypes[get_cells().simplified[genotypes.dot(DIGIT_VALUES)]]

    def text(self, genotypes: Genotypes) -> list[str]:
        """The official string of the simplified cell, which is the one whose size is stated."""
        return get_cell_strings()[get_cells().simplified[genotypes.dot(DIGIT_VALUES)]].tolist()

    def parse(self, texts: Sequence[str]) -> Genotypes:
        try:
            return get_cells().genotypes[[get_cell_indices()[text] for text in texts]]
        except KeyError as error:
            raise UserError(f"{error} is not a NAS-Bench-201 cell.") from None

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        """The operation on each edge of the simplified cell."""
        return {
            name: OPERATIONS[op]
            for name, op in super().design(self.simplify_genotypes(genotype)).items()
        }

    def genotype(self, design: dict[str, Any]) -> Genotypes:
        return np.array([OPERATIONS.index(design[gene.name]) for gene in self.genes])

    def encode(self, genotypes: Genotypes) -> Floats:
        return get_cells().encodings.take(genotypes.dot(DIGIT_VALUES), axis=0)

    def isomorphs(self, genotypes: Genotypes) -> tuple[Genotypes, Ints]:
        number = genotypes.dot(DIGIT_VALUES)
        pairs = np.column_stack([get_cells().simplified[number], get_cells().mirrored[number]])
        distinct = pairs != pairs[:, ::-1]
        distinct[:, 0] = True
        return get_cells().genotypes[pairs[distinct]], distinct.nonzero()[0]

    def paths(self, genotypes: Genotypes) -> Paths:
        operation_count, path_numbers = len(OPERATIONS) - 1, []
        for edges in PATHS:
            ops = genotypes[:, edges]
            path_numbers.append(
                np.where(ops.all(axis=1), ops @ operation_count ** np.arange(len(edges))[::-1], -1)
            )
        return Paths(np.column_stack(path_numbers), operation_count, 3)

    def features(self, genotypes: Genotypes) -> Floats:
        return self._features.take(genotypes.dot(DIGIT_VALUES), axis=0)

    @functools.cached_property
    def _features(self) -> Floats:
        all_genotypes = get_cells().genotypes
        size = np.log(self.descriptors(all_genotypes)["params"] / self.base)
        # Whether some path carries the input to the output unchanged, as in a residual block.
        skips = all_genotypes == OPERATIONS.index("skip_connect")
        residual = np.any([skips[:, path].all(axis=1) for path in PATHS], axis=0)
        return np.column_stack([super().features(all_genotypes), size, 2 * residual]).astype(
            np.float32
        )

    def descriptors(self, genotypes: Genotypes) -> Columns:
        return {"params": self.base + get_cells().parameters[genotypes.dot(DIGIT_VALUES)]}

    def draw(self, genotype: Genotypes, axes: "Axes") -> None:
        edges = zip(EDGES, self.design(genotype).values(), strict=True)
        nodes = {0: ("in", 0, 0), 1: ("1", 1, 1), 2: ("2", 2, -1), 3: ("out", 3, 0)}
        draw_graph(axes, nodes, [(*edge, SHORT_NAMES[op]) for edge, op in edges if op != "none"])
