"""Genes, and the base class of search spaces."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from evoarch.arrays import Columns, Floats, Genotypes, Ints, Mask, Rng

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LISTED_GENOTYPES = 100_000
"""The largest number of genotypes for which a space enumerates its architectures."""


@dataclass(frozen=True)
class Gene:
    """One column of a genotype.

    Args:
        name: The gene's name, which is its key in a design.
        size: The number of values. It is unused for a `continuous` gene.
        kind: A `categorical` or `ordered` gene holds an index below `size`. A `continuous` gene
            holds a number from 0 to 1. A `count` gene holds any non-negative integer, and is
            sampled below `size`.
        group: A label. Genes with the same label share a mutation rate.
    """

    name: str
    size: int = 0
    kind: Literal["categorical", "ordered", "continuous", "count"] = "categorical"
    group: str = ""


class Blocks(NamedTuple):
    """The columns in which a genotype holds a variable-length list of blocks.

    Attributes:
        length: The column of the ordered gene whose code is the number of blocks minus `least`.
        least: The minimum number of blocks.
        columns: The blocks' columns, shaped `(maximum number of blocks, genes per block)`.
    """

    length: int
    least: int
    columns: Ints


class Paths(NamedTuple):
    """The paths from a cell's input to its output, for a batch of cells.

    Attributes:
        numbers: The path indices, one row per cell, padded with -1. The path with no operation is
            0, and appending operation `i` to path `p` gives `p * operations + i + 1`.
        operations: The number of operation types.
        longest: The maximum number of operations on a path.
    """

    numbers: Ints
    operations: int
    longest: int


class Space:
    """A search space: its genes, and all that can be computed from a genotype without training.

    The base class is the Cartesian product of its genes. A subclass overrides methods to add a
    validity rule, isomorphism, encodings or descriptors. A batch of genotypes is an array with one
    row per genotype and one column per gene. No method may depend on a score.

    Args:
        genes: The gene of each column.

    Attributes:
        genes: The genes, as a tuple.
        sizes: The `size` of each gene.
        continuous: Whether each gene is continuous.
        numeric: Whether each gene is ordered or continuous.
        dtype: The dtype of genotypes: float64 if any gene is continuous, and int64 otherwise.
    """

    constrained: bool = False
    """Whether `valid` can be false. The toolbox then resamples invalid genotypes and offspring."""

    free: tuple[str, ...] = ()
    """The names of the `descriptors`."""

    slow: bool = False
    """Whether `valid` and `descriptors` call user code for each genotype. A search then calls them
    on as few genotypes as it can."""

    repeats: Sequence[Blocks] = ()
    """The variable-length lists of blocks, which operators keep intact."""

    # Format 2 stores hashes of a user's space object by attribute, including the cached ones, so
    # `_places`, `_highest` and `_encoding` must keep their names and values.

    def __init__(self, genes: Sequence[Gene]) -> None:
        self.genes = tuple(genes)
        self.sizes = np.array([gene.size for gene in self.genes], dtype=np.int64)
        self.continuous = np.array([gene.kind == "continuous" for gene in self.genes])
        self.numeric = np.array([gene.kind in ("ordered", "continuous") for gene in self.genes])
        self.dtype: type[np.generic] = np.float64 if self.continuous.any() else np.int64

    def __repr__(self) -> str:
        """Return all that defines the space. Its hash is part of a job's identity."""
        return f"{type(self).__module__}.{type(self).__name__}{self.genes}"

    @cached_property
    def combinations(self) -> float:
        """The number of genotypes, including invalid ones. It may be infinite."""
        is_finite = all(gene.kind in ("categorical", "ordered") for gene in self.genes)
        return math.prod(gene.size for gene in self.genes) if is_finite else math.inf

    def sample(self, count: int, rng: Rng) -> Genotypes:
        """Draw uniformly random genotypes, which need not be valid.

        Args:
            count: The number of genotypes.
            rng: The source of all randomness.
        """
        uniform = rng.random((count, len(self.genes)))
        return np.where(self.continuous, uniform, np.floor(uniform * self.sizes)).astype(self.dtype)

    def holds(self, genotypes: Genotypes) -> Mask:
        """Return, for each entry of `genotypes`, whether it is one of its gene's values."""
        has_valid_type = self.continuous | (np.floor(genotypes) == genotypes)
        return (genotypes >= 0) & (genotypes <= self._highest) & has_valid_type

    def fault(self, genotypes: Genotypes) -> str:
        """Describe the first entry for which `holds` is false, as a phrase for an error message."""
        index = tuple(np.argwhere(~self.holds(genotypes))[0])
        name = self.genes[index[-1]].name
        return f"set the gene {name} to {genotypes[index]:g}, which is not one of its values"

    @cached_property
    def _highest(self) -> Floats:
        """The largest code of each gene."""
        is_count = np.array([gene.kind == "count" for gene in self.genes])
        return np.where(self.continuous, 1, np.where(is_count, 2.0**63, self.sizes - 1))

    def active(self, genotypes: Genotypes) -> Mask | None:
        """Find the genes that are part of each design.

        Returns:
            A mask with the shape of `genotypes`, or None if the space has no conditional genes.
        """
        return None

    def valid(self, genotypes: Genotypes) -> Mask:
        """Return whether each genotype may be evaluated. If you override it, set `constrained`."""
        return np.ones(len(genotypes), dtype=bool)

    def repaired(self, offspring: Genotypes, parents: Genotypes, rng: Rng) -> Genotypes:
        """Repair offspring that are still invalid after the operator was retried.

        Args:
            offspring: The invalid genotypes.
            parents: The parent of each offspring.
            rng: The source of all randomness.

        Returns:
            A valid genotype near each offspring, where the space can find one. The default
            returns `offspring` unchanged.
        """
        return offspring

    def keys(self, genotypes: Genotypes) -> Ints:
        """Compute the keys by which evaluations are cached.

        Returns:
            An int64 for each genotype, equal exactly for genotypes of the same architecture. In a
            space of 2**63 genotypes or more, the default is a 64-bit hash.
        """
        if self.combinations < 2**63:
            return genotypes.astype(np.int64, copy=False) @ self._places
        rows = np.ascontiguousarray(genotypes, dtype=self.dtype)
        digests = b"".join([hashlib.blake2b(row, digest_size=8).digest() for row in rows])
        return np.frombuffer(digests, dtype="<i8")

    @cached_property
    def _places(self) -> Ints:
        """The weight of each gene when a genotype is read as a mixed-radix number."""
        return np.append(np.cumprod(self.sizes[:0:-1])[::-1], 1)

    @cached_property
    def architectures(self) -> Genotypes | None:
        """One valid genotype of every architecture, or None if there are too many to list."""
        if self.combinations > MAX_LISTED_GENOTYPES:
            return None
        indices = np.arange(int(self.combinations))[:, None]
        return self.distinct((indices // self._places % self.sizes).astype(self.dtype))

    def distinct(self, genotypes: Genotypes) -> Genotypes:
        """Return the first valid genotype of each architecture in `genotypes`, in their order."""
        valid = genotypes[self.valid(genotypes)]
        first_rows = np.unique(self.keys(valid), return_index=True)[1]
        return valid[np.sort(first_rows)]

    def text(self, genotypes: Genotypes) -> list[str]:
        """Return the string by which each genotype is displayed and stored."""
        return [" ".join(map(str, row)) for row in genotypes.tolist()]

    def parse(self, texts: Sequence[str]) -> Genotypes:
        """Invert `text`: return a genotype of the same architecture for each string."""
        rows = np.array([text.split() for text in texts], dtype=self.dtype)
        return rows.reshape(len(texts), len(self.genes))

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        """Convert a single genotype to the dict that a training function receives."""
        return dict(zip((gene.name for gene in self.genes), genotype.tolist(), strict=True))

    @property
    def decoder(self) -> Callable[[Genotypes], dict[str, Any]]:
        """A function like `design` that holds only the data that a worker process needs."""
        return self.design

    def genotype(self, design: dict[str, Any]) -> Genotypes:
        """Invert `design`: return the single genotype of a dict."""
        return np.array([design[gene.name] for gene in self.genes], dtype=self.dtype)

    def encode(self, genotypes: Genotypes) -> Floats:
        """Compute the default input of surrogate models.

        Returns:
            One row per genotype, with a one-hot for each categorical gene, and every other gene
            scaled to about [0, 1].
        """
        gene_indices, categories, scales = self._encoding
        codes = genotypes[:, gene_indices]
        return np.where(categories < 0, codes * scales, codes == categories).astype(np.float32)

    @cached_property
    def _encoding(self) -> tuple[Ints, Ints, Floats]:
        """For each column of the encoding: its gene, its category (-1 if numeric) and its scale."""
        categories = [
            np.arange(gene.size) if gene.kind == "categorical" else [-1] for gene in self.genes
        ]
        gene_indices = np.repeat(range(len(categories)), list(map(len, categories)))
        scales = 1 / np.maximum(self.sizes[gene_indices] - 1, 1)
        return gene_indices, np.concatenate(categories), scales

    def isomorphs(self, genotypes: Genotypes) -> tuple[Genotypes, Ints]:
        """List the distinct genotypes that have the same architecture as each of `genotypes`.

        Returns:
            The isomorphs, and for each the row of `genotypes` that it belongs to, in ascending
            order. By default each genotype is its only isomorph.
        """
        return genotypes, np.arange(len(genotypes))

    def features(self, genotypes: Genotypes) -> Floats:
        """Compute the input of smooth surrogate models, such as Gaussian processes.

        Returns:
            One row of numbers of order 1 per genotype, equal for genotypes of one architecture.
            The default is `encode` averaged over the isomorphs, plus a quadratic term for each
            numeric gene, with which a linear model can represent an interior optimum.
        """
        isomorphs, source_rows = self.isomorphs(genotypes)
        encoding = self.encode(isomorphs)
        if len(source_rows) > len(genotypes):
            starts = np.searchsorted(source_rows, np.arange(len(genotypes)))
            encoding = np.add.reduceat(encoding, starts) / np.bincount(source_rows)[:, None]
        is_numeric = self._encoding[1] < 0
        if len(is_numeric) != encoding.shape[1]:  # a subclass has overridden `encode`
            return encoding
        return np.hstack([encoding, (encoding[:, is_numeric] - 0.5) ** 2])

    def paths(self, genotypes: Genotypes) -> Paths | None:
        """Return the paths for the path encoding, or None if genotypes are not graphs."""
        return None

    def gene_features(self, genotypes: Genotypes) -> Floats:
        """Return the leading columns of `features`, which need no call to `descriptors`."""
        return self.features(genotypes)

    def descriptors(self, genotypes: Genotypes) -> Columns:
        """Compute the quantities that need no training, such as a parameter count.

        Returns:
            For each name in `free`, an array with one value per genotype.
        """
        return {}

    def draw(self, genotype: Genotypes, axes: "Axes") -> None:
        """Draw an architecture for a report. If it is not overridden, the report has no drawing.

        Args:
            genotype: A single genotype.
            axes: The Matplotlib axes to draw on.
        """
        raise NotImplementedError
