"""A Gaussian process with a length scale for each gene, used to compute gene importances."""

from collections.abc import Callable

import numpy as np

from evoarch.arrays import Floats, Mask

INACTIVE_DISTANCE = 0.1
"""The squared distance between an inactive gene and any active value, in a range of length 1."""

PRIOR_MEAN, PRIOR_DEVIATION = -1.5, 2.5
"""The normal prior on the logarithm of each gene's inverse squared length scale."""

MAX_ITERATIONS = 40


def fit_gaussian_process(
    features: Floats, targets: Floats, is_categorical: Mask
) -> Callable[[Floats], Floats]:
    """Fit a Matérn 3/2 kernel and the noise variance by maximizing their posterior density.

    Args:
        features: One row for each design, with values from 0 to 1, and NaN for an inactive gene.
        targets: One standardized value for each design.
        is_categorical: For each gene, whether its values have no order.

    Returns:
        A function from features to the posterior mean.
    """
    from scipy import linalg, optimize

    gene_count, identity = features.shape[1], np.eye(len(targets))
    gene_distances = np.stack(
        [_compute_distances(x, x, flag) for x, flag in zip(features.T, is_categorical, strict=True)]
    )

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        weights, (signal, noise) = np.split(np.exp(parameters), [gene_count])
        correlation, slope = _compute_matern(np.tensordot(weights, gene_distances, 1))
        factor = linalg.cho_factor(signal * correlation + noise * identity)
        inverse = linalg.cho_solve(factor, identity)
        coefficients = inverse @ targets
        residual = (inverse - np.outer(coefficients, coefficients)) / 2
        deviations = (parameters[:gene_count] - PRIOR_MEAN) / PRIOR_DEVIATION
        loss = (targets @ coefficients + deviations @ deviations) / 2
        loss += np.log(np.diag(factor[0])).sum()
        weight_gradient = signal * weights * np.tensordot(gene_distances, residual * slope, 2)
        weight_gradient += deviations / PRIOR_DEVIATION
        variance_gradient = signal * np.sum(residual * correlation), noise * np.trace(residual)
        return loss, np.append(weight_gradient, variance_gradient)

    start = np.append(np.full(gene_count, -np.log(gene_count)), [0, -2])
    bounds = [*[(-12, 6)] * gene_count, (-3, 5), (-8, 1)]
    solution = optimize.minimize(
        compute_loss, start, jac=True, bounds=bounds, options={"maxiter": MAX_ITERATIONS}
    )
    weights, (signal, noise) = np.split(np.exp(solution.x), [gene_count])

    def compute_covariance(queries: Floats) -> Floats:
        distances = np.zeros((len(queries), len(features)))
        for gene, flag in enumerate(is_categorical):
            distances += weights[gene] * _compute_distances(
                queries[:, gene], features[:, gene], flag
            )
        return signal * _compute_matern(distances)[0]

    coefficients = linalg.solve(compute_covariance(features) + noise * identity, targets)
    return lambda queries: compute_covariance(queries) @ coefficients


def _compute_distances(first: Floats, second: Floats, is_categorical: bool) -> Floats:
    """Return the squared distance between each pair of values of one gene."""
    differences = np.nan_to_num(first, nan=0.5)[:, None] - np.nan_to_num(second, nan=0.5)
    one_inactive = np.isnan(first)[:, None] != np.isnan(second)
    if is_categorical:
        return ((differences != 0) | one_inactive).astype(float)
    return differences**2 + INACTIVE_DISTANCE * one_inactive


def _compute_matern(squared_distances: Floats) -> tuple[Floats, Floats]:
    """Return the correlation, and its derivative with respect to the squared distance."""
    radius = np.sqrt(3 * squared_distances)
    decay = np.exp(-radius)
    return (1 + radius) * decay, -1.5 * decay
