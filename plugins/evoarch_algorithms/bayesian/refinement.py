"""Local refinement of the best result's continuous genes, for which a global model is too coarse.

As in CMA-ES, candidates are drawn from an ellipsoid that shrinks and rotates with the best results.
A local quadratic model ranks them. Both are recomputed from the observations for each proposal.
"""

import numpy as np

from evoarch import INFEASIBLE, Floats, Genotypes, Rng, Toolbox
from evoarch.arrays import one_thread
from evoarch_algorithms.bayesian.observations import MAX_SIZE, Observations

RAMP_START, RAMP_END, MAX_PROBABILITY = 50, 125, 0.8
"""The probability of refinement rises linearly between these numbers of trials."""

MIN_STEP_SIZE, MAX_STEP_SIZE = 0.3, 1.5
"""The first round's step size is log-uniform between these multiples of the ellipsoid."""

ROUND_COUNT, CANDIDATE_COUNT, STEP_SIZE_DECAY = 2, 32, 0.7


def compute_refinement_probability(trial_count: int) -> float:
    """Compute the probability that a proposal is a refinement. It is negative before the ramp."""
    return MAX_PROBABILITY * min((trial_count - RAMP_START) / (RAMP_END - RAMP_START), 1)


def sample_refinements(toolbox: Toolbox, observations: Observations) -> Genotypes:
    """Sample variants of the best result, best predicted first. They need not be allowed.

    The batch is empty if too few results share the best one's discrete genes.
    """
    space, order = toolbox.space, observations.rank_rows()
    genotypes, fitness = observations.genotypes[order], observations.fitness[order, 0]
    best, active = genotypes[0], space.active(genotypes)
    active = np.ones(genotypes.shape, bool) if active is None else active
    is_refined = space.continuous & active[0]
    # Only results that differ from the best in continuous genes alone inform the model.
    is_comparable = (active == active[0]) & (space.continuous | ~active | (genotypes == best))
    rows = np.flatnonzero(is_comparable.all(axis=1) & (fitness > INFEASIBLE) & np.isfinite(fitness))
    rows = rows[: MAX_SIZE // 2]
    if not is_refined.any() or len(rows) < 2 * is_refined.sum() + 4:
        return genotypes[:0]
    candidates = np.tile(best, (CANDIDATE_COUNT, 1))
    with one_thread():
        candidates[:, is_refined] = _sample_near_best(
            genotypes[rows][:, is_refined], fitness[rows], toolbox.rng
        )
    return candidates


def _sample_near_best(points: Floats, values: Floats, rng: Rng) -> Floats:
    """Sample points of the unit cube near `points[0]`. The arguments are sorted best first."""
    point_count, gene_count = points.shape
    offsets = points - points[0]
    # 1. Fit the ellipsoid: the second moments of the best points around the very best.
    elite = offsets[: 4 * gene_count + 4]
    variances, axes = np.linalg.eigh(elite.T @ elite / len(elite))
    axis_lengths = np.sqrt(np.maximum(variances, variances[-1] * 1e-12 + 1e-30))
    # 2. Fit a quadratic along its axes by least squares, with more weight on nearer points.
    use_cross_terms = point_count >= 1.1 * (gene_count + 1) * (gene_count + 2) / 2
    left_axes, right_axes = (
        np.triu_indices(gene_count) if use_cross_terms else (np.arange(gene_count),) * 2
    )

    def build_quadratic_terms(offsets: Floats) -> Floats:
        z = offsets @ axes / axis_lengths
        return np.column_stack([np.ones(len(z)), z, z[:, left_axes] * z[:, right_axes]])

    design_matrix = build_quadratic_terms(offsets[: int(1.5 * (1 + gene_count + len(left_axes)))])
    weights = 1 / (1 + (design_matrix[:, 1 : 1 + gene_count] ** 2).mean(axis=1))
    targets = (values[: len(design_matrix)] - values[0]) * weights
    coefficients = np.linalg.lstsq(design_matrix * weights[:, None], targets, rcond=1e-10)[0]

    # 3. Sample around the best candidate so far, in shrinking steps, and sort by the quadratic.
    candidates, step_size = points, MIN_STEP_SIZE * (MAX_STEP_SIZE / MIN_STEP_SIZE) ** rng.random()
    for _ in range(ROUND_COUNT):
        steps = (
            step_size * rng.standard_normal((CANDIDATE_COUNT, gene_count)) * axis_lengths @ axes.T
        )
        candidates = np.clip(candidates[0] + steps, 0, 1)
        candidates = candidates[
            np.argsort(-build_quadratic_terms(candidates - points[0]) @ coefficients)
        ]
        step_size = step_size * STEP_SIZE_DECAY
    return candidates
