"""The conversion of measured values into the fitness that algorithms maximize."""

from collections.abc import Mapping, Sequence

import numpy as np

from evoarch.arrays import Floats, Genotypes
from evoarch.errors import unknown
from evoarch.problem import Evaluation, Objective
from evoarch.spaces.region import Limit
from evoarch.spaces.space import Space

INFEASIBLE = -1e300
"""Fitness at or below this value means a violated limit, and minus infinity means a failure."""

COMPRESSION_THRESHOLD = 1e290
"""Larger magnitudes grow only logarithmically, so that none can be mistaken for `INFEASIBLE`."""


class Scorer:
    """Computes fitness from the objectives' directions and the limits on measured values.

    Attributes:
        shape: The shape of one genotype's fitness, which is empty for a single objective.
        limits: The limits on measured values, without those on descriptors.
    """

    def __init__(
        self, space: Space, objectives: Sequence[Objective], limits: Mapping[str, Limit]
    ) -> None:
        self.space = space
        self.objectives = objectives
        self.shape = (len(objectives),) if len(objectives) > 1 else ()
        self.limits = {name: limit for name, limit in limits.items() if name not in space.free}
        self._descriptor_names = [
            objective.name for objective in objectives if objective.name in space.free
        ]

    def __call__(self, genotypes: Genotypes, evaluation: Evaluation) -> Floats:
        """Return the fitness of a batch, and add descriptor objectives to `evaluation.values`."""
        values = evaluation.values
        if self._descriptor_names:
            descriptors = self.space.descriptors(genotypes)
            values.update({name: descriptors[name] for name in self._descriptor_names})
        columns: list[Floats]
        try:
            if evaluation.exact is None:
                columns = [
                    _rescale_extremes(values[objective.name] * float(objective.sign))
                    for objective in self.objectives
                ]
            elif self.limits:
                columns = [evaluation.exact]
            else:
                return evaluation.exact
            excesses = [limit.compute_excess(values[name]) for name, limit in self.limits.items()]
        except KeyError as error:
            raise unknown("metric", error.args[0], [*values, *self.space.free]) from None
        if excesses:
            excess = np.sum(excesses, axis=0)
            penalty = INFEASIBLE * (2 - 1 / (1 + excess))
            columns = [
                np.where((excess == 0) | np.isnan(column), column, penalty) for column in columns
            ]
        if len(columns) == 1:
            return np.fmax(columns[0], -np.inf)
        fitness = np.stack(columns, axis=1)
        fitness[np.isnan(fitness).any(axis=1)] = -np.inf
        return fitness


def _rescale_extremes(values: Floats) -> Floats:
    is_extreme = np.abs(values) > np.float64(COMPRESSION_THRESHOLD)
    if np.count_nonzero(is_extreme):
        extremes = values[is_extreme]
        factors = 1 + np.log(np.abs(extremes) / COMPRESSION_THRESHOLD)
        values[is_extreme] = np.sign(extremes) * COMPRESSION_THRESHOLD * factors
    return values


def regression_targets(fitness: Floats) -> Floats:
    """Convert fitness to finite targets for a surrogate model.

    Args:
        fitness: Fitness values, which may include failures and violated limits.

    Returns:
        `fitness`, with failed and infeasible entries set just below the worst other entry.
    """
    is_usable = (fitness > INFEASIBLE) & (fitness < np.inf)
    if is_usable.all():
        return fitness
    usable = fitness[is_usable]
    low, high = (usable.min(), usable.max()) if len(usable) else (0.0, 0.0)
    margin = (high - low) / 10 or 1.0
    return np.clip(fitness, low - margin, high + margin)
