"""All 15,625 cells, and what follows from each. A cell's number is its six operations in base 5."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from evoarch import Floats, Genotypes, Ints

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
PATHS = ((3,), (0, 4), (1, 5), (0, 2, 5))
"""The edges of each path from the input to the output."""

SWAP = [1, 0, 2, 3, 5, 4]
"""The edges after swapping nodes 1 and 2, which is possible when the edge between them is none."""

PARAMETERS = np.array([0, 0, 28_000, 243_040, 0])
"""What each operation adds to the whole network."""

DIGIT_VALUES = 5 ** np.arange(5, -1, -1)
"""The value of each base-5 digit, so that `genotype @ DIGIT_VALUES` is the cell's number."""

CELL_COUNT = 5**6


class Cells(NamedTuple):
    """Each field is indexed by a cell's number."""

    genotypes: Genotypes
    simplified: Ints
    """The number of the cell without the edges that lie on no path."""

    mirrored: Ints
    """The number of the simplified cell's other isomorph, or its own."""

    keys: Ints
    encodings: Floats
    parameters: Ints
    """What the simplified cell adds to the network."""


@functools.cache
def get_cells() -> Cells:
    genotypes = np.arange(CELL_COUNT)[:, None] // DIGIT_VALUES % 5
    is_on_path = np.zeros(genotypes.shape, dtype=bool)
    for path in PATHS:
        is_on_path[:, path] |= (genotypes[:, path] > 0).all(axis=1, keepdims=True)
    simplified_genotypes = genotypes * is_on_path
    simplified = simplified_genotypes @ DIGIT_VALUES
    mirrored = np.where(
        simplified_genotypes[:, 2] == 0, simplified_genotypes[:, SWAP] @ DIGIT_VALUES, simplified
    )
    encodings = (
        (simplified_genotypes[:, :, None] == np.arange(1, 5))
        .reshape(CELL_COUNT, 24)
        .astype(np.float32)
    )
    keys = np.minimum(simplified, mirrored)
    parameters = PARAMETERS[simplified_genotypes].sum(axis=1)
    return Cells(genotypes, simplified, mirrored, keys, encodings, parameters)


@functools.cache
def get_cell_indices() -> dict[str, int]:
    """Each cell's number by its official string, in order."""
    form = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
    return {form.format(*ops): n for n, ops in enumerate(itertools.product(OPERATIONS, repeat=6))}


@functools.cache
def get_cell_strings() -> np.ndarray:
    return np.array(list(get_cell_indices()), dtype=object)
