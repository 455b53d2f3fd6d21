"""The Gaussian process's covariance function: a Matérn-3/2 term, a linear term and noise.

The hyperparameters have log-normal priors. A `parameters` vector holds their standard scores under
those priors: four for the length scale and the variances, and then one for each feature's weight.
"""

from typing import NamedTuple

import numpy as np

from evoarch import Floats

PRIOR_MEDIANS = np.array([1.5, 0.7, 0.5, 0.03])
"""The prior medians of the length scale and the Matérn, linear and noise variances."""

PRIOR_LOG_DEVIATIONS = np.array([0.5, 0.7, 0.7, 1.0])
JITTER = 1e-4


class Kernel(NamedTuple):
    length_scale: float
    matern_variance: float
    linear_variance: float
    noise_variance: float
    feature_weights: Floats
    """The factor of each feature. The methods take points that are already multiplied by it."""

    @classmethod
    def from_parameters(cls, parameters: Floats, relevance: float) -> "Kernel":
        """Create a kernel. `relevance` is the prior deviation of a feature's log weight."""
        length_scale, matern_variance, linear_variance, noise_variance = (
            PRIOR_MEDIANS * np.exp(PRIOR_LOG_DEVIATIONS * parameters[:4])
        ).tolist()
        return cls(
            length_scale,
            matern_variance,
            linear_variance,
            noise_variance,
            np.exp(relevance * parameters[4:]),
        )

    def compute_covariance(self, first: Floats, second: Floats) -> Floats:
        """Compute the noise-free covariance of each row of `first` with each row of `second`."""
        products, distances = self._compute_distances(first, second)
        return (
            self.matern_variance * (1 + distances) * np.exp(-distances)
            + self.linear_variance * products
        )

    def _compute_distances(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """Compute the inner products, and the distances in units of the length scale over √3."""
        products = first @ second.T
        squared_distances = (
            _compute_squared_norms(first)[:, None] + _compute_squared_norms(second) - 2 * products
        )
        return products, np.sqrt(np.maximum(squared_distances, 0) * (3 / self.length_scale**2))

    def compute_variances(self, points: Floats) -> Floats:
        """Compute the noise-free prior variance at each point."""
        return self.matern_variance + self.linear_variance * _compute_squared_norms(points)

    def compute_inverse_cholesky(self, points: Floats) -> Floats:
        """Compute L⁻¹, where L is the Cholesky factor of the noisy covariance of `points`."""
        from scipy.linalg import lapack

        covariance = self.compute_covariance(points, points)
        covariance.flat[:: len(points) + 1] += self.noise_variance + JITTER
        return lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


def _compute_squared_norms(points: Floats) -> Floats:
    return np.einsum("ij,ij->i", points, points)


def compute_negative_log_posterior(
    parameters: Floats, features: Floats, targets: Floats, relevance: float
) -> tuple[float, Floats]:
    """Compute the negative log posterior of `parameters`, up to a constant, and its gradient."""
    kernel = Kernel.from_parameters(parameters, relevance)
    points = features * kernel.feature_weights
    inverse_cholesky = kernel.compute_inverse_cholesky(points)
    precision = inverse_cholesky.T @ inverse_cholesky
    alpha = precision @ targets
    value = (
        targets @ alpha / 2
        - np.log(inverse_cholesky.diagonal()).sum()
        + parameters @ parameters / 2
    )

    # Rasmussen and Williams, equation 5.9: the derivative by any hyperparameter is the sum of
    # `sensitivity` times the derivative of the covariance matrix.
    sensitivity = (precision - np.outer(alpha, alpha)) / 2
    products, distances = kernel._compute_distances(points, points)
    decay = sensitivity * kernel.matern_variance * np.exp(-distances)
    distance_sensitivity = decay * (3 / kernel.length_scale**2)
    matern_gradient = 2 * (
        ((distance_sensitivity @ points) * points).sum(axis=0)
        - distance_sensitivity.sum(axis=1) @ points**2
    )
    feature_gradient = matern_gradient + 2 * kernel.linear_variance * (
        (sensitivity @ points) * points
    ).sum(axis=0)
    shared_gradient = [
        -matern_gradient.sum(),
        (decay * (1 + distances)).sum(),
        kernel.linear_variance * (sensitivity * products).sum(),
        kernel.noise_variance * sensitivity.trace(),
    ]
    return float(value), np.concatenate(
        [PRIOR_LOG_DEVIATIONS * shared_gradient, relevance * feature_gradient]
    ) + parameters
