"""Recorded trainings, pooled by architecture: the lookup table of every tabular benchmark."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from evoarch.arrays import Columns, Floats, Ints, Rng
from evoarch.options import option


class RecordedTrainings:
    """One row per training, with its architecture's key. Rows with one key keep their order."""

    def __init__(self, keys: Ints, columns: Columns) -> None:
        order = np.argsort(keys, kind="stable")
        self.columns = {name: column[order] for name, column in columns.items()}
        keys = keys[order]
        self.starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self.counts = np.diff(self.starts, append=len(keys))
        self.keys = keys[self.starts]
        self._means: dict[str, Floats] = {}

    def draw(self, keys: Ints, rng: Rng) -> Ints:
        """Return the row of one uniformly sampled training for each key. All must be listed."""
        indices = self.keys.searchsorted(keys)
        return self.starts[indices] + (rng.random(len(keys)) * self.counts[indices]).astype(np.intp)

    def lacks(self, keys: Ints) -> Ints:
        """Return the indices of the `keys` that are not listed."""
        return np.flatnonzero(~np.isin(keys, self.keys))

    def mean(self, name: str, keys: Ints) -> Floats:
        """Return the mean of the column `name` for each of the `keys`, ignoring NaN."""
        if name not in self._means:
            has_value = ~np.isnan(column := self.columns[name])
            totals = np.add.reduceat(np.where(has_value, column, 0), self.starts, dtype=np.float64)
            with np.errstate(invalid="ignore"):
                self._means[name] = totals / np.add.reduceat(has_value, self.starts, dtype=np.int64)
        return self._means[name][self.keys.searchsorted(keys)]

    @functools.cached_property
    def averaged(self) -> "RecordedTrainings":
        """A copy with one training per architecture: the mean of its trainings."""
        return RecordedTrainings(self.keys, {k: self.mean(k, self.keys) for k in self.columns})

    def fingerprint(self, *names: str) -> str:
        """Hash the architectures and the named columns, rounded to seven digits."""
        digest = hashlib.sha256()
        decomposed = (np.frexp(self.columns[name]) for name in names)
        rounded = (np.ldexp(mantissa.round(7), exponent) for mantissa, exponent in decomposed)
        for array in (self.keys, self.counts, *rounded):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


@dataclass
class NoiseOption:
    """Adds the option `noise_free` to a benchmark with several trainings per architecture."""

    noise_free: bool | None = option(
        None, "answer with the mean of an architecture's trainings, not with a random one"
    )

    def drawn_from(self, trainings: RecordedTrainings) -> RecordedTrainings:
        """Return the trainings to sample from: the means if `noise_free` is set."""
        return trainings.averaged if self.noise_free else trainings

    def drawing(self, training: str) -> str:
        """Describe what an evaluation returns, where `training` is the noun for one row."""
        return f"{'the mean' if self.noise_free else 'one random'} {training} per evaluation"
