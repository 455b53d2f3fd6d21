"""A sampler for regions that are too small a fraction of their space for rejection sampling."""

from collections.abc import Callable

import numpy as np

from evoarch.arrays import Floats, Genotypes, Mask, Rng
from evoarch.spaces.space import Space

BATCH_SIZE = 400
MAX_START_SAMPLES = 200_000
CHAIN_COUNT = 32
BURN_IN_STEPS = 60
STEPS_PER_SAMPLE = 12


class RandomWalkSampler:
    """Samples by random walks that accept only allowed genotypes.

    Args:
        space: The space to sample.
        is_allowed: A function that tests a batch of genotypes.
        allowed: Known allowed genotypes, possibly none.

    Attributes:
        start_points: The start of each chain, independent of the job's seed. It is empty if no
            allowed genotype was found.
    """

    def __init__(
        self, space: Space, is_allowed: Callable[[Genotypes], Mask], allowed: Genotypes
    ) -> None:
        self._space, self._is_allowed = space, is_allowed
        self._max_codes = np.where(space.continuous, 1.0, space.sizes - 1)
        self._is_numeric = np.array([gene.kind != "categorical" for gene in space.genes])
        rng = np.random.default_rng(1)
        for _ in range(0, MAX_START_SAMPLES, BATCH_SIZE):
            if len(allowed):
                break
            candidates = self._sample_near_corners(rng)
            allowed = candidates[is_allowed(candidates)]
        self.start_points = allowed
        if len(allowed):
            self.start_points = allowed[np.arange(CHAIN_COUNT) % len(allowed)]
            for _ in range(BURN_IN_STEPS):
                self._advance_chains(self.start_points, rng)

    def sample_genotypes(self, count: int, rng: Rng) -> Genotypes:
        """Return the ends of `count` short walks from random start points."""
        chains = self.start_points[rng.integers(CHAIN_COUNT, size=count)]
        for _ in range(STEPS_PER_SAMPLE):
            self._advance_chains(chains, rng)
        return chains

    def _sample_near_corners(self, rng: Rng) -> Genotypes:
        """Favor extreme values, because most restrictive rules bound a size or a sum."""
        samples = self._space.sample(BATCH_SIZE, rng)
        corners = self._max_codes * (rng.random((BATCH_SIZE, 1)) < 0.25)
        shrunk = corners + (samples - corners) * rng.random((BATCH_SIZE, 1)) ** 0.7
        return self._round_codes(np.where(self._is_numeric, shrunk, samples))

    def _advance_chains(self, chains: Genotypes, rng: Rng) -> None:
        """Shift or resample one gene in place, or shift two oppositely to preserve their sum."""
        count, gene_count = chains.shape
        rows = np.arange(count)
        columns, opposite_columns = rng.integers(gene_count, size=(2, count))
        move_selector = rng.random(count)
        shifts = rng.standard_normal(count) * 0.4 * 0.1 ** rng.random(count)
        shifts *= self._max_codes[columns]
        integer_shifts = np.copysign(np.ceil(np.abs(shifts)), shifts)
        shifts = np.where(self._space.continuous[columns], shifts, integer_shifts)

        proposals = chains.astype(float)
        shifts_two = (move_selector < 0.4) & self._is_numeric[opposite_columns]
        proposals[rows, opposite_columns] -= shifts * shifts_two
        resampled = self._space.sample(count, rng)[rows, columns]
        is_shifted = self._is_numeric[columns] & (move_selector < 0.8)
        proposals[rows, columns] = np.where(
            is_shifted, proposals[rows, columns] + shifts, resampled
        )

        in_range = np.flatnonzero(((proposals >= 0) & (proposals <= self._max_codes)).all(axis=1))
        proposals = self._round_codes(proposals[in_range])
        is_accepted = self._is_allowed(proposals)
        chains[in_range[is_accepted]] = proposals[is_accepted]

    def _round_codes(self, codes: Floats) -> Genotypes:
        return np.where(self._space.continuous, codes, np.rint(codes)).astype(self._space.dtype)
