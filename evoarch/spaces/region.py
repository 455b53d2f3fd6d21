"""Limits, and the feasible region of a space that a job may search."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evoarch.arrays import Floats, Genotypes, Mask, Rng
from evoarch.errors import UserError
from evoarch.options import option
from evoarch.spaces.random_walk import MAX_START_SAMPLES, RandomWalkSampler
from evoarch.spaces.space import Space

MAX_REJECTED_SAMPLES = 1_000_000
"""A region counts as empty after this many consecutive samples outside it."""

PROBE_SAMPLE_COUNT = 400
MIN_ALLOWED_PROBES = 8
"""If fewer probe samples of a `slow` space are allowed, random walks replace rejection sampling."""


@dataclass(frozen=True)
class Limit:
    """The allowed range of a metric or a descriptor."""

    max: float | None = option(None, "the largest value allowed")
    min: float | None = option(None, "the smallest value allowed")

    def __post_init__(self) -> None:
        if self.max is not None and self.min is not None and self.min > self.max:
            raise UserError(f"A limit's min, {self.min}, is above its max, {self.max}.")

    def compute_excess(self, values: Floats) -> Floats:
        """Return how far each of `values` is outside the range, as a fraction of the bound."""
        excess = np.zeros(len(values))
        for bound, sign in ((self.max, 1), (self.min, -1)):
            if bound is not None:
                excess += np.maximum(sign * (values - bound), 0) / (abs(bound) or 1)
        return excess


class Region:
    """The genotypes of a space that are valid and within the limits on its descriptors."""

    def __init__(self, space: Space, limits: Mapping[str, Limit]) -> None:
        self.space = space
        self.limits = {name: limit for name, limit in limits.items() if name in space.free}
        self.constrained = space.constrained or bool(self.limits)

    def is_in_range(self, genotypes: Genotypes) -> bool:
        """Return whether every entry is a code of its gene. It runs on each batch."""
        if genotypes.dtype != self.space.dtype or self._max_unsigned_codes is None:
            return bool(self.space.holds(genotypes).all())
        unsigned = genotypes.view(self._max_unsigned_codes.dtype)  # a negative code wraps around
        return not np.count_nonzero(unsigned > self._max_unsigned_codes)

    @cached_property
    def _max_unsigned_codes(self) -> Any:
        """Each gene's largest code, as a scalar if all are equal, or None for float genotypes."""
        dtype = np.dtype(self.space.dtype)
        if dtype.kind != "i":
            return None
        dtype_max = np.iinfo(dtype).max
        max_codes = [
            dtype_max if gene.kind == "count" else min(gene.size - 1, dtype_max)
            for gene in self.space.genes
        ]
        are_equal = len(set(max_codes)) == 1
        return np.array(max_codes[0] if are_equal else max_codes, f"u{dtype.itemsize}")

    def is_allowed(self, genotypes: Genotypes) -> Mask:
        """Return whether each genotype is in the region."""
        allowed = self.space.valid(genotypes)
        if self.limits and allowed.any():
            rows = np.flatnonzero(allowed)
            descriptors = self.space.descriptors(genotypes[rows])
            for name, limit in self.limits.items():
                allowed[rows] &= limit.compute_excess(descriptors[name]) == 0
        return allowed

    @cached_property
    def architectures(self) -> Genotypes | None:
        """One genotype of every allowed architecture, or None if there are too many to list."""
        architectures = self.space.architectures
        if not self.limits or architectures is None:
            return architectures
        return architectures[self.is_allowed(architectures)]

    @property
    def cause(self) -> str:
        """The constraint that excludes designs, as a phrase for error messages."""
        return f"the limits on {', '.join(self.limits)}" if self.limits else "its rule"

    @cached_property
    def _walk_sampler(self) -> RandomWalkSampler | None:
        """None if rejection sampling is efficient enough."""
        if not (self.constrained and self.space.slow):
            return None
        probes, allowed = self.space.sample(PROBE_SAMPLE_COUNT, np.random.default_rng(0)), []
        for batch in np.array_split(probes, 16):
            allowed += list(batch[self.is_allowed(batch)])
            if len(allowed) >= MIN_ALLOWED_PROBES:
                return None
        return RandomWalkSampler(self.space, self.is_allowed, np.array(allowed, self.space.dtype))

    def sample(self, count: int, rng: Rng) -> Genotypes:
        """Return `count` random genotypes in the region.

        Raises:
            UserError: If no allowed genotype can be found.
        """
        if self._walk_sampler is None:
            return self._sample_by_rejection(count, rng)
        if self.architectures is not None and len(self.architectures):
            return rng.choice(self.architectures, count)
        if not len(self._walk_sampler.start_points):
            raise self._create_empty_error(MAX_START_SAMPLES)
        return self._walk_sampler.sample_genotypes(count, rng)

    def _sample_by_rejection(self, count: int, rng: Rng) -> Genotypes:
        samples = self.space.sample(count, rng)
        if not self.constrained:
            return samples
        samples = samples[self.is_allowed(samples)]
        batch_size, rejected_count = max(count, 8), 0
        while len(samples) < count:
            candidates = self.space.sample(batch_size, rng)
            allowed = candidates[self.is_allowed(candidates)]
            rejected_count = 0 if len(allowed) else rejected_count + batch_size
            if rejected_count >= MAX_REJECTED_SAMPLES:
                raise self._create_empty_error(MAX_REJECTED_SAMPLES)
            samples = np.concatenate([samples, allowed])
            batch_size = min(2 * batch_size, max(count, 50_000))
        return samples[:count]

    def _create_empty_error(self, sample_count: int) -> UserError:
        return UserError(f"None of {sample_count:,} samples of the space satisfies {self.cause}.")
