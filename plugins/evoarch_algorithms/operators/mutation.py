"""Mutations that choose some genes, and give each another value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evoarch import Floats, Genotypes, Ints, Mutation, Rng, Space, UserError, option
from evoarch_algorithms.operators.blocks import resize_block_lists

MIN_STEP_WIDTH, MAX_STEP_WIDTH = 0.02, 0.5
"""An ordered or continuous gene takes a normal step, whose standard deviation is log-uniform
between these fractions of its range. Wide steps explore, and narrow ones refine.
"""


def compute_binomial_distribution(genes: int, rate: float | Floats) -> Floats:
    """Compute the probability that 0, 1, … of `genes` bits flip, each with probability `rate`."""
    from scipy.stats import binom

    return binom.pmf(np.arange(genes + 1), genes, rate)


class GeneMutation(Mutation):
    """A category becomes any other, a number moves to a nearby one, and a count moves by one.

    Where the length of a list is to change, a block is inserted, copied or removed instead.
    """

    def setup(self, space: Space) -> None:
        super().setup(space)
        self._is_numeric = np.array([gene.kind != "categorical" for gene in space.genes])
        self._is_count = np.array([gene.kind == "count" for gene in space.genes])
        self._has_numeric_genes = bool(self._is_numeric.any())

    def mutate_genes(self, genotypes: Genotypes, flat_indices: Ints, rng: Rng) -> Genotypes:
        """Return a copy with new values at `flat_indices`, which index the flattened batch."""
        offspring = genotypes.copy()
        if not len(flat_indices):
            return offspring
        flat, genes = offspring.reshape(-1), flat_indices % genotypes.shape[1]
        values, sizes = flat[flat_indices], self.space.sizes[genes]
        shifts = (rng.random(len(flat_indices)) * (sizes - 1)).astype(np.intp)
        if self._has_numeric_genes:
            other_categories = (values + 1 + shifts) % np.maximum(sizes, 1)
            flat[flat_indices] = np.where(
                self._is_numeric[genes],
                self._step_numeric_genes(values, genes, rng),
                other_categories,
            )
        else:
            flat[flat_indices] = (values + 1 + shifts) % sizes
        for blocks in self.space.repeats:  # inner ones come first
            if len(rows := flat_indices[genes == blocks.length] // genotypes.shape[1]):
                offspring[rows, blocks.length] = genotypes[rows, blocks.length]
                offspring[rows] = resize_block_lists(
                    offspring[rows], blocks, self.space.sample(len(rows), rng), rng
                )
        return offspring

    def mutate_with_strength(self, genotypes: Genotypes, strength: Any, rng: Rng) -> Genotypes:
        """Mutate each active gene independently, so that `strength` of them change on average."""
        active = self.space.active(genotypes)
        rates = 1 / genotypes.shape[1] if active is None else active / active.sum(axis=1)[:, None]
        is_mutated = rng.random(genotypes.shape) < rates * strength
        return self.mutate_genes(genotypes, is_mutated.ravel().nonzero()[0], rng)

    def _step_numeric_genes(self, values: Genotypes, genes: Ints, rng: Rng) -> Floats:
        """Return a nearby value for each of `values`, whose gene indices are `genes`."""
        widths = MIN_STEP_WIDTH * (MAX_STEP_WIDTH / MIN_STEP_WIDTH) ** rng.random(len(values))
        steps = rng.standard_normal(len(values)) * widths
        # An ordered gene moves by at least one index, and away from an end of its range.
        last = self.space.sizes[genes] - 1
        distances = np.maximum(np.rint(np.abs(steps) * last), 1)
        signed = np.where(values == last, -distances, np.copysign(distances, steps))
        ordered = np.clip(values + np.where(values == 0, distances, signed), 0, np.maximum(last, 0))
        moved = np.where(self.space.continuous[genes], np.clip(values + steps, 0, 1), ordered)
        return np.where(self._is_count[genes], np.maximum(values + np.sign(steps), 0), moved)


@dataclass
class Bitwise(GeneMutation):
    """Each active gene changes with its rate, so the offspring may equal its parent."""

    rate: float | None = option(
        None,
        "the mutation probability of each gene; by default 1 / the number of genes",
        low=0,
        high=1,
    )
    edge_rate: float | None = option(
        None,
        "the mutation probability of a graph's edge bits, to which rate does not apply",
        low=0,
        high=1,
    )

    def setup(self, space: Space) -> None:
        super().setup(space)
        is_edge = np.array([gene.group == "edge" for gene in space.genes])
        edge_count, other_count = int(is_edge.sum()), int((~is_edge).sum())
        self._has_default_rate = self.rate is None
        if self.edge_rate is not None and not edge_count:
            raise UserError("mutation.edge_rate would be ignored: this space has no edge bits.")
        if self.rate is None and other_count:
            self.rate = 1 / other_count
        if self.edge_rate is None and edge_count:
            self.edge_rate = 1 / edge_count
        self._rates = np.where(is_edge, self.edge_rate or 0.0, self.rate or 0.0)

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        rates = self._rates
        if (active := self.space.active(genotypes)) is not None:
            rates = (
                active / active.sum(axis=1, keepdims=True)
                if self._has_default_rate
                else active * rates
            )
        is_mutated = rng.random(genotypes.shape) < rates
        return self.mutate_genes(genotypes, is_mutated.ravel().nonzero()[0], rng)

    def get_flip_distribution(self, genes: int) -> Floats:
        """Return the probability that 0, 1, … bits of a string flip, for exact runtimes."""
        return compute_binomial_distribution(genes, self.rate or 0.0)


@dataclass
class OneBit(GeneMutation):
    """Exactly one active gene, chosen uniformly, changes."""

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        count, genes = genotypes.shape
        chosen = (rng.random(count) * genes).astype(np.intp)
        if (active := self.space.active(genotypes)) is not None:
            chosen = (rng.random(active.shape) * active).argmax(axis=1)
        return self.mutate_genes(genotypes, np.arange(0, count * genes, genes) + chosen, rng)

    def get_flip_distribution(self, genes: int) -> Floats:
        return (np.arange(genes + 1) == 1).astype(float)
