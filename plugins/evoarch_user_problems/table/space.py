"""The space of the designs that a table lists."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from evoarch import Floats, Genotypes, Ints, Mask, Rng
from evoarch.spaces import DeclaredSpace

MAX_CANDIDATE_COUNT = 20_000
"""In a larger table, the nearest design is searched in a random sample of this size."""


class ListedSpace(DeclaredSpace):
    """A declared space in which only the genotypes in `rows` are valid."""

    def __init__(self, declaration: Mapping[str, Any], rows: Genotypes) -> None:
        super().__init__(declaration)
        self._keys, first_indices = np.unique(self.keys(rows), return_index=True)
        self.listed = self.architectures = rows[first_indices]
        self.constrained = len(self.listed) < self.combinations

    def sample(self, count: int, rng: Rng) -> Genotypes:
        return self.listed[rng.integers(len(self.listed), size=count)]

    def valid(self, genotypes: Genotypes) -> Mask:
        keys = self.keys(genotypes)
        return self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys

    def repaired(self, offspring: Genotypes, parents: Genotypes, rng: Rng) -> Genotypes:
        """Return the nearest listed design other than the parent, for each offspring."""
        rows: Ints | slice = slice(None)
        if len(self.listed) > MAX_CANDIDATE_COUNT:
            rows = rng.integers(len(self.listed), size=MAX_CANDIDATE_COUNT)
        features, keys, nearest = self._listed_features[rows], self._keys[rows], []
        norms = np.einsum("ij,ij->i", features, features)
        for offspring_features, parent in zip(
            self.encode(offspring), self.keys(parents), strict=True
        ):
            distances = np.where(
                keys == parent, np.inf, norms - 2 * (features @ offspring_features)
            )
            nearest.append(rng.choice(np.flatnonzero(distances <= distances.min() + 1e-6)))
        return self.listed[rows][nearest]

    @cached_property
    def _listed_features(self) -> Floats:
        return self.encode(self.listed)
