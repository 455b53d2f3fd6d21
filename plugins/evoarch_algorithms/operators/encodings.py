"""Encodings, which turn genotypes into a surrogate's input."""

from dataclasses import dataclass

import numpy as np

from evoarch import Encoding, Floats, Genotypes, Space, UserError, option


@dataclass
class OneHot(Encoding):
    """One-hots for categories and edges, and numbers scaled to 0..1."""

    def __call__(self, genotypes: Genotypes) -> Floats:
        return self.space.encode(genotypes)


@dataclass
class Features(Encoding):
    """The space's own features, such as sizes and counts, which equivalent genotypes share."""

    def __call__(self, genotypes: Genotypes) -> Floats:
        return self.space.features(genotypes)


@dataclass
class PathEncoding(Encoding):
    """A bit for each sequence of operations that may lead from input to output (White et al.)."""

    longest: int | None = option(
        None, "the maximum number of operations in a path; longer paths are omitted", low=1
    )

    def setup(self, space: Space) -> None:
        super().setup(space)
        if (paths := space.paths(np.empty((0, len(space.genes)), space.dtype))) is None:
            raise UserError("encoding=paths needs a space of graphs. Use one_hot or features.")
        longest = min(self.longest or paths.longest, paths.longest)
        self._path_count = sum(paths.operations**length for length in range(longest + 1))

    def __call__(self, genotypes: Genotypes) -> Floats:
        paths = self.space.paths(genotypes)
        assert paths
        rows, slots = ((paths.numbers >= 0) & (paths.numbers < self._path_count)).nonzero()
        bits = np.zeros((len(genotypes), self._path_count), np.float32)
        bits[rows, paths.numbers[rows, slots]] = 1
        return bits
