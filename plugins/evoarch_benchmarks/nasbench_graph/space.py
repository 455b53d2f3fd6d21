"""A tree of four nodes below the input, with an operation at each. Its leaves are concatenated."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evoarch import Floats, Gene, Genotypes, Ints, Mask, Space, UserError
from evoarch.spaces import Paths
from evoarch_benchmarks.common.drawing import draw_graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NODES = 4


def import_official_package() -> Any:
    """Import the `nas_bench_graph` package, or raise a UserError that names the extra."""
    try:
        import nas_bench_graph
    except ModuleNotFoundError:
        raise UserError('NAS-Bench-Graph is an extra: pip install ".[graph]".') from None
    return nas_bench_graph


class GraphSpace(Space):
    """The genes are the source of nodes 2 to 4, where 0 is the input, and the four operations.

    Two genotypes are one architecture if the official hash says so, and that hash is their key.
    """

    constrained = True

    def __init__(self, proteins: bool = False) -> None:
        self.operations = tuple(
            import_official_package().gnn_list_proteins
            if proteins
            else import_official_package().gnn_list
        )
        links = [Gene(f"link_{node}", node) for node in range(2, NODES + 1)]
        ops = [Gene(f"op_{node}", len(self.operations)) for node in range(1, NODES + 1)]
        super().__init__([*links, *ops])
        self._skip_index = self.operations.index("skip")
        self._hashes = np.full(int(self.combinations), -1, np.int32)
        """The official hash of each genotype, or -1 until it is needed: each takes 10 µs."""

    def valid(self, genotypes: Genotypes) -> Mask:
        return (genotypes[:, -NODES:] != self._skip_index).any(axis=1)

    def keys(self, genotypes: Genotypes) -> Ints:
        numbers = super().keys(genotypes)
        for row in np.flatnonzero(self._hashes[numbers] < 0).tolist():
            self._hashes[numbers[row]] = (
                import_official_package()
                .Arch(*self._to_official_lists(genotypes[row]))
                .valid_hash()
            )
        return self._hashes[numbers].astype(np.int64)

    def from_keys(self, keys: Ints) -> Genotypes:
        """Decode official hashes, which have a decimal digit for the links and each operation."""
        digits = keys[:, None] // 10 ** np.arange(NODES, -1, -1) % 10
        operation_indices = [
            self.operations.index(op) if op in self.operations else 0
            for op in import_official_package().gnn_list
        ]
        links = np.array(import_official_package().link_list)[digits[:, 0], 1:]
        return np.hstack([links, np.array(operation_indices)[digits[:, 1:]]])

    def text(self, genotypes: Genotypes) -> list[str]:
        """The official form, such as `0112:gcn,cheb,gin,fc`."""
        lists = map(self._to_official_lists, self.from_keys(self.keys(genotypes)))
        return [f"{''.join(map(str, links))}:{','.join(ops)}" for links, ops in lists]

    def parse(self, texts: Sequence[str]) -> Genotypes:
        fields = (text.partition(":") for text in texts)
        rows = [self.genotype({"links": links, "ops": ops.split(",")}) for links, _, ops in fields]
        return np.array(rows, self.dtype).reshape(-1, len(self.genes))

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        """The arguments of the official `Arch`."""
        links, ops = self._to_official_lists(self.from_keys(self.keys(genotype[None]))[0])
        return {"links": links, "ops": ops}

    def genotype(self, design: dict[str, Any]) -> Genotypes:
        links, ops = list(map(int, design["links"])), list(design["ops"])
        links_are_valid = all(0 <= link <= node for node, link in enumerate(links))
        if not (
            len(links) == len(ops) == NODES and links_are_valid and {*ops} <= {*self.operations}
        ):
            raise UserError(
                f"{links} with {ops} is not a NAS-Bench-Graph architecture. It has four links, "
                f"each to an earlier node, and four of {', '.join(self.operations)}."
            )
        return np.array([*links[1:], *map(self.operations.index, ops)])

    def isomorphs(self, genotypes: Genotypes) -> tuple[Genotypes, Ints]:
        """The official form in each numbering that has every node after its source."""
        links, ops = self._split_genes(self.from_keys(self.keys(genotypes)))
        forms = []
        for order in itertools.permutations(range(NODES)):
            renumbered_links = np.append(0, np.argsort(order) + 1)[links[:, order]]
            rows = np.flatnonzero((renumbered_links <= np.arange(NODES)).all(axis=1))
            forms.append(np.column_stack([rows, renumbered_links[rows, 1:], ops[rows][:, order]]))
        distinct = np.unique(np.concatenate(forms), axis=0)
        return distinct[:, 1:], distinct[:, 0]

    def paths(self, genotypes: Genotypes) -> Paths:
        links, ops = self._split_genes(self.from_keys(self.keys(genotypes)))
        skip_index = len(self.operations) - 1  # the skip is the last
        numbers = self._propagate_values(
            links,
            lambda source_value, node: np.where(
                ops[:, node] == skip_index,
                source_value,
                source_value * skip_index + ops[:, node] + 1,
            ),
        )
        return Paths(np.where(_find_leaves(links), numbers, -1), skip_index, NODES)

    def features(self, genotypes: Genotypes) -> Floats:
        """Count each operation anywhere, first and last, and add the depth and the leaf counts."""
        links, ops = self._split_genes(self.from_keys(self.keys(genotypes)))
        is_operation, leaves = ops != self._skip_index, _find_leaves(links)
        depths = self._propagate_values(
            links, lambda source_value, node: source_value + is_operation[:, node]
        )
        one_hots = ops[:, :, None] == np.arange(self._skip_index)
        counts = [
            (one_hots & mask[:, :, None]).sum(axis=1)
            for mask in (is_operation, depths == 1, leaves)
        ]
        shape = [
            depths.max(axis=1),
            leaves.sum(axis=1),
            is_operation.sum(axis=1),
            (leaves & ~is_operation).sum(axis=1),
        ]
        return np.column_stack([*counts, *shape]).astype(np.float32) / 2

    def draw(self, genotype: Genotypes, axes: "Axes") -> None:
        links, ops = self.design(genotype).values()
        depths = self._propagate_values(
            np.array([links]), lambda source_value, node: source_value + 1
        )[0].tolist()
        leaves = (np.flatnonzero(_find_leaves(np.array([links]))) + 1).tolist()
        routes: list[tuple[int, ...]] = [()]
        for node, link in enumerate(links, 1):
            routes.append((*routes[link], node))
        leaves.sort(key=routes.__getitem__)
        heights = np.linspace(1, -1, len(leaves)) if len(leaves) > 1 else np.zeros(1)
        nodes = {0: ("in", 0.0, 0.0), NODES + 1: ("out", max(depths) + 1.0, 0.0)}
        for node, op in enumerate(ops, 1):
            height = heights[[node in routes[leaf] for leaf in leaves]].mean()
            nodes[node] = (op, max(depths) if node in leaves else depths[node - 1], height)
        edges = [*zip(links, range(1, NODES + 1), strict=True), *((n, NODES + 1) for n in leaves)]
        draw_graph(axes, nodes, [(*edge, "") for edge in edges])

    def _to_official_lists(self, genotype: Genotypes) -> tuple[list[int], list[str]]:
        values = genotype.tolist()
        return [0, *values[:-NODES]], [self.operations[op] for op in values[-NODES:]]

    @staticmethod
    def _split_genes(genotypes: Genotypes) -> tuple[Ints, Ints]:
        """Return each node's source, with node 1's fixed 0, and each node's operation."""
        return np.insert(genotypes[:, :-NODES], 0, 0, axis=1), genotypes[:, -NODES:]

    @staticmethod
    def _propagate_values(links: Ints, step: Callable[[Ints, int], Ints]) -> Ints:
        """Compute each node's value from its source's with `step`. The input's value is 0."""
        values, rows = np.zeros((len(links), NODES + 1), np.intp), np.arange(len(links))
        for node in range(NODES):
            values[:, node + 1] = step(values[rows, links[:, node]], node)
        return values[:, 1:]


def _find_leaves(links: Ints) -> Mask:
    return (links[:, :, None] != np.arange(1, NODES + 1)).all(axis=1)
