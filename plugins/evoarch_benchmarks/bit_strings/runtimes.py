"""The exact expected runtimes of a (1+1) that flips uniformly chosen bits, from a uniform start."""

import numpy as np

from evoarch import Floats, Ints


def _compute_log_binomial(n: Ints | int, k: Ints) -> Floats:
    """Compute the log of n choose k, which is minus infinity where k is not in 0..n."""
    from scipy.special import gammaln

    possible = (k >= 0) & (k <= n)
    n, k = np.where(possible, n, 0), np.where(possible, k, 0)
    return np.where(possible, gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), -np.inf)


def compute_unitation_runtime(fitness: Ints, flip_distribution: Floats) -> float:
    """Compute the runtime for a function of the number of ones, whose values are `fitness`.

    The values must be distinct. The Markov chain over the number of ones then only moves to better
    states, and is solved from the optimum backwards.
    """
    n, expected_times = len(fitness) - 1, np.zeros(len(fitness))
    flip_counts, ones = np.flatnonzero(flip_distribution > 0)[:, None], np.arange(len(fitness))
    weights = np.log(flip_distribution[flip_counts]) - _compute_log_binomial(n, flip_counts)
    for current in np.argsort(-fitness)[1:].tolist():
        better = ones[fitness > fitness[current]]
        flipped_ones, is_odd = np.divmod(flip_counts + current - better, 2)
        log_probabilities = (
            weights
            + _compute_log_binomial(current, flipped_ones)
            + _compute_log_binomial(n - current, flip_counts - flipped_ones)
        )
        probabilities = np.where(is_odd, 0, np.exp(log_probabilities)).sum(axis=0)
        reached = probabilities > 0
        total = 1 + probabilities[reached] @ expected_times[better[reached]]
        expected_times[current] = total / probabilities.sum() if reached.any() else np.inf
    if np.isinf(expected_times).any():
        return np.inf
    return float(np.exp(_compute_log_binomial(n, ones) - n * np.log(2)) @ expected_times)


def compute_leading_ones_runtime(flip_distribution: Floats) -> float:
    """Compute the runtime on LeadingOnes (Böttcher, Doerr and Neumann, 2010).

    Each fitness level is visited with probability 1/2, and left when its first zero flips and no
    earlier bit does.
    """
    n, flip_counts = len(flip_distribution) - 1, np.arange(len(flip_distribution))
    suffix_lengths = np.arange(n)[:, None]
    probabilities = (
        np.exp(
            _compute_log_binomial(suffix_lengths, flip_counts - 1)
            - _compute_log_binomial(n, flip_counts)
        )
        @ flip_distribution
    )
    return float((0.5 / probabilities).sum()) if probabilities.all() else np.inf
