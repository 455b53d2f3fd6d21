"""Helpers for operators on variable-length lists of blocks."""

import numpy as np

from evoarch import Genotypes, Ints, Rng, Space
from evoarch.spaces import Blocks


def resize_block_lists(
    genotypes: Genotypes, blocks: Blocks, random_genotypes: Genotypes, rng: Rng
) -> Genotypes:
    """Remove or insert one block in each row, at a random position.

    An inserted block is a copy of its neighbour or, with equal probability, is taken from
    `random_genotypes`.
    """
    rows, max_length = np.arange(len(genotypes)), len(blocks.columns)
    if blocks.least == max_length:
        return genotypes
    lengths = genotypes[:, blocks.length].astype(np.intp) + blocks.least
    grow_draw, position_draw, copy_draw = rng.random((3, len(rows)))
    grows = (lengths == blocks.least) | ((lengths < max_length) & (grow_draw < 0.5))
    copies = grows & (lengths > 0) & (copy_draw < 0.5)
    position = (position_draw * (lengths + (grows & ~copies))).astype(np.intp)[:, None]
    slots = np.arange(max_length)
    source_slots = np.where(
        grows[:, None],
        slots - (slots > position),
        np.minimum(slots + (slots >= position), max_length - 1),
    )
    moved = genotypes[:, blocks.columns][rows[:, None], source_slots]
    inserted = (grows & ~copies)[:, None] & (slots == position)
    offspring = genotypes.copy()
    offspring[:, blocks.columns] = np.where(
        inserted[:, :, None], random_genotypes[:, blocks.columns], moved
    )
    offspring[:, blocks.length] += np.where(grows, 1, -1)
    return offspring


def get_gene_groups(space: Space) -> Ints:
    """Return a group index for each gene. A block is one group, and any other gene its own."""
    starts_group = np.ones(len(space.genes), dtype=bool)
    for blocks in space.repeats:
        starts_group[blocks.columns[:, 1:]] = False
    return starts_group.cumsum() - 1
