"""A prior against the ends of numeric ranges, and the initial design that uses it.

Users choose a range around the values that they expect to work, so its ends are less likely to be
best. A Gaussian process is most uncertain there, and would otherwise try them first.
"""

import numpy as np

from evoarch import Floats, Genotypes, Space, Toolbox
from evoarch.arrays import least_distances

ORDERED_MARGIN = 0.7
"""The first and last values of an ordered gene count as this many steps inside its range."""

PENALTY_WEIGHT = 0.6
"""What one gene at the end of its range subtracts from the acquisition score at first."""

PENALTY_HALF_LIFE = 30
"""The number of trials after which the penalty is half as large."""

INITIAL_CANDIDATE_COUNT = 32
INITIAL_PENALTY_WEIGHT = 0.9
FIRST_TRIAL_RANGE = 0.4
"""The first trial's continuous genes lie in this central fraction of their ranges."""


def compute_boundary_proximity(space: Space, genotypes: Genotypes) -> Floats:
    """Sum a cubic over the active numeric genes: 0 in the middle of a range, and 1 at an end."""
    ordered = (genotypes + ORDERED_MARGIN) / (np.maximum(space.sizes - 1, 0) + 2 * ORDERED_MARGIN)
    offset = np.abs(2 * np.where(space.continuous, genotypes, ordered) - 1)
    active = space.active(genotypes)
    is_counted = space.numeric if active is None else space.numeric & active
    return (offset * offset * offset * is_counted).sum(axis=1)


def compute_boundary_penalty(space: Space, genotypes: Genotypes, trial_count: int) -> Floats:
    """Compute what to subtract from acquisition scores. It fades as `trial_count` grows."""
    decay = 1 + (trial_count / PENALTY_HALF_LIFE) ** 2
    return PENALTY_WEIGHT * compute_boundary_proximity(space, genotypes) / decay


def sample_initial_candidates(toolbox: Toolbox, previous: Genotypes) -> Genotypes:
    """Sample allowed candidates for the next trial of the initial design, best first.

    A good candidate is far from the `previous` trials, and not near the ends of its ranges.
    """
    space, samples = toolbox.space, toolbox.sample(INITIAL_CANDIDATE_COUNT)
    scores = -INITIAL_PENALTY_WEIGHT * compute_boundary_proximity(space, samples)
    if len(previous):
        squared_distances = least_distances(
            space.gene_features(samples), space.gene_features(previous)
        )
        scores += np.sqrt(np.maximum(squared_distances, 0))
        return samples[np.argsort(-scores)]
    central = np.where(space.continuous, 0.5 + (samples - 0.5) * FIRST_TRIAL_RANGE, samples)
    central = central.astype(space.dtype)[np.argsort(-scores)]
    return central[toolbox.region.is_allowed(central)]
