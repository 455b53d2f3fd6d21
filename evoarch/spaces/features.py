"""The input features of smooth surrogate models, for a declared space."""

import math
from collections.abc import Sequence

import numpy as np

from evoarch.arrays import Columns, Floats, Genotypes, Mask, Rng
from evoarch.spaces.space import Space

# The weight of each kind of feature, relative to a numeric gene that is scaled to a range of 1.
QUADRATIC_WEIGHT = 1.7
CATEGORY_WEIGHT = 0.5
DESCRIPTOR_WEIGHT = 0.12
CONDITIONAL_WEIGHT = 0.7
BLOCK_WEIGHT = 0.3
BLOCK_MEAN_WEIGHT = 1.1
LENGTH_WEIGHT = 0.85

MAX_ONE_HOT_SIZE = 32
EMBEDDING_SIZE = 16
"""A gene with more than `MAX_ONE_HOT_SIZE` categories gets random embeddings of this length."""


class GeneFeatures:
    """Computes one-hots for categorical genes, and linear and quadratic terms for numeric ones.

    A `Repeat` also gets the mean over its blocks, so that what a model learns about one block
    transfers to the others.
    """

    def __init__(self, space: Space, conditional_columns: Sequence[int]) -> None:
        self._numeric_columns = np.flatnonzero([gene.kind != "categorical" for gene in space.genes])
        self._scales = 1 / np.maximum(space.sizes[self._numeric_columns] - 1, 1)
        rng = np.random.default_rng(0)
        self._embeddings = {
            column: _create_embeddings(gene.size, rng)
            for column, gene in enumerate(space.genes)
            if gene.kind == "categorical"
        }
        feature_columns = [*self._numeric_columns, *self._numeric_columns]
        for column, table in self._embeddings.items():
            feature_columns += [column] * table.shape[1]
        self._feature_columns = np.array(feature_columns)

        gene_weights = np.ones(len(space.genes))
        gene_weights[list(conditional_columns)] = CONDITIONAL_WEIGHT
        self._block_feature_indices = []
        for blocks in space.repeats:
            gene_weights[blocks.columns] = BLOCK_WEIGHT
            gene_weights[blocks.length] = LENGTH_WEIGHT
            indices = [np.flatnonzero(np.isin(feature_columns, block)) for block in blocks.columns]
            self._block_feature_indices.append(np.array(indices))
        self._weights = gene_weights[self._feature_columns].astype(np.float32)

    def __call__(self, genotypes: Genotypes, active: Mask) -> Floats:
        linear = genotypes[:, self._numeric_columns] * self._scales - 0.5
        quadratic = QUADRATIC_WEIGHT * (linear**2 - 1 / 12)
        embedded = [
            table[genotypes[:, column].astype(np.intp)]
            for column, table in self._embeddings.items()
        ]
        is_active = active[:, self._feature_columns]
        features = np.concatenate([linear, quadratic, *embedded], axis=1, dtype=np.float32)
        features *= is_active
        block_means = [
            BLOCK_MEAN_WEIGHT
            * features[:, indices].sum(axis=1)
            / np.maximum(is_active[:, indices].sum(axis=1), 1)
            for indices in self._block_feature_indices
        ]
        return np.concatenate([features * self._weights, *block_means], axis=1, dtype=np.float32)


def _create_embeddings(category_count: int, rng: Rng) -> Floats:
    if category_count <= MAX_ONE_HOT_SIZE:
        return CATEGORY_WEIGHT * (np.eye(category_count, dtype=np.float32) - 1 / category_count)
    signs = rng.choice([-1, 1], (category_count, EMBEDDING_SIZE))
    return (signs / math.sqrt(EMBEDDING_SIZE)).astype(np.float32)


class DescriptorFeatures:
    """Standardizes descriptors by a `sample`, on a log scale for those that are positive in it."""

    def __init__(self, sample: Columns) -> None:
        self._log_floors = [
            column.min() / 100 if column.min() > 0 else None for column in sample.values()
        ]
        values = self._transform_columns(sample)
        self._means, deviations = values.mean(axis=0), values.std(axis=0)
        self._scales = DESCRIPTOR_WEIGHT / np.where(deviations > 0, deviations, np.inf)

    def __call__(self, descriptors: Columns) -> Floats:
        centered = self._transform_columns(descriptors) - self._means
        return (centered * self._scales).astype(np.float32)

    def _transform_columns(self, descriptors: Columns) -> Floats:
        return np.column_stack(
            [
                column if floor is None else np.log(np.maximum(column, floor))
                for column, floor in zip(descriptors.values(), self._log_floors, strict=True)
            ]
        )
