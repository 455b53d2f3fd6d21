"""The fitness of every architecture that a run has requested."""

import numpy as np

from evoarch.arrays import Floats, Ints, Mask

LANE_MULTIPLIER = 16_411
"""Larger than the widest run batch, and odd, so that a lane's keys stay distinct on overflow."""

REJECTED_SLOT = 0
"""The slot of all genotypes that are invalid or exceed a limit on a descriptor."""


class Cache:
    """Gives each pair of lane and architecture a slot, whose fitness is NaN until it is known."""

    def __init__(self, objective_count: int) -> None:
        self._slots: dict[int | None, int] = {None: REJECTED_SLOT}
        shape = (256, objective_count) if objective_count > 1 else 256
        self.fitness: Floats = np.full(shape, np.nan)
        self.fitness[REJECTED_SLOT] = -np.inf

    def allocate_slots(self, lanes: Ints, keys: Ints, one_per_lane: bool) -> tuple[Ints, Mask]:
        """Return the slot of each query, and which queries are the first to use their slot."""
        table, old_size = self._slots, len(self._slots)
        lane_keys = (keys * np.int64(LANE_MULTIPLIER) + lanes).tolist()
        slots = np.array([table.setdefault(key, len(table)) for key in lane_keys], np.intp)
        while len(table) > len(self.fitness):
            self.fitness = np.concatenate([self.fitness, np.full_like(self.fitness, np.nan)])
        if one_per_lane:
            return slots, slots >= old_size
        return slots, slots > np.maximum.accumulate(np.append(old_size - 1, slots[:-1]))

    def has_results(self, slots: Ints) -> bool:
        return not np.isnan(self.fitness[slots]).any()
