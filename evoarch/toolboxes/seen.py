"""A set of architectures, for algorithms that evaluate each one at most once."""

import numpy as np

from evoarch.arrays import Genotypes, Ints
from evoarch.toolboxes.batch import Toolbox

OVERSAMPLING_FACTORS = (1, 16, 256, 4096)


class Seen:
    """The architectures that one run has evaluated or reserved for evaluation.

    Args:
        toolbox: The run's toolbox.
    """

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._keys: set[int] = set()

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, genotypes: Genotypes) -> None:
        """Add the architectures of `genotypes` to the set."""
        self._keys.update(self._toolbox.space.keys(genotypes).tolist())

    def new(self, keys: Ints) -> Ints:
        """Return the indices of those `keys`, from `Space.keys`, that are not in the set."""
        indices = [index for index, key in enumerate(keys.tolist()) if key not in self._keys]
        return np.array(indices, np.intp)

    def claim(self, keys: Ints, order: Ints, count: int) -> Ints:
        """Add the first candidates that are not yet in the set.

        Args:
            keys: The candidates' keys, from `Space.keys`.
            order: Indices into `keys`, most preferred first.
            count: The maximum number of architectures to add.

        Returns:
            The indices of the added candidates.
        """
        rows: list[int] = []
        for row, key in zip(order.tolist(), keys[order].tolist(), strict=True):
            if len(rows) == count:
                break
            if key not in self._keys:
                self._keys.add(key)
                rows.append(row)
        return np.array(rows, dtype=np.intp)

    def claim_random(self, count: int) -> Genotypes:
        """Add random architectures that are not yet in the set.

        Args:
            count: The number of architectures to add.

        Returns:
            Their genotypes. There are fewer than `count` only if no more can be found.
        """
        toolbox, batches = self._toolbox, []
        for factor in (*OVERSAMPLING_FACTORS, None):
            if factor is not None:
                candidates = toolbox.sample(factor * count)
            elif toolbox.region.architectures is not None:
                candidates = toolbox.rng.permutation(toolbox.region.architectures)
            rows = self.claim(toolbox.space.keys(candidates), np.arange(len(candidates)), count)
            batches.append(candidates[rows])
            count -= len(rows)
            if not count:
                break
        return np.concatenate(batches)
