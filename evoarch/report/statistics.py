"""The statistical tests and estimators that reports use."""

from typing import NamedTuple

import numpy as np

from evoarch.arrays import Floats

BOOTSTRAP_SAMPLES, MAX_CHUNK_ELEMENTS = 2000, 50_000


class RankTest(NamedTuple):
    p_value: float
    effect_size: float
    """Vargha and Delaney's Â: the probability that the first sample is larger. A tie counts 0.5."""


def run_mann_whitney_test(first: Floats, second: Floats) -> RankTest:
    from scipy.stats import mannwhitneyu

    statistic, p_value = mannwhitneyu(first, second)
    return RankTest(float(np.fmin(p_value, 1)), float(statistic) / (len(first) * len(second)))


def apply_holm_correction(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def compute_expected_running_time(times: Floats, totals: Floats) -> Floats:
    """Divide the budget that all runs spent by the number of successes, along the last axis.

    Args:
        times: When each run reached the target, or infinity if it did not.
        totals: What each run spent in total.
    """
    is_success = np.isfinite(times)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(is_success, times, totals).sum(axis=-1) / is_success.sum(axis=-1)


def sample_running_times(times: Floats, totals: Floats, seed: int) -> Floats:
    """Compute the expected running time of each bootstrap sample of the runs."""
    rng, run_count = np.random.default_rng(seed), len(times)
    chunk_count = min(-(-BOOTSTRAP_SAMPLES * run_count // MAX_CHUNK_ELEMENTS), BOOTSTRAP_SAMPLES)
    estimates = []
    for chunk in np.array_split(np.arange(BOOTSTRAP_SAMPLES), chunk_count):
        runs = rng.integers(run_count, size=(len(chunk), run_count))
        estimates.append(compute_expected_running_time(times.take(runs), totals.take(runs)))
    return np.concatenate(estimates)


def compute_ratio_interval(numerators: Floats, denominators: Floats) -> tuple[float, float]:
    """Return the central 95% of bootstrap ratios. An undefined ratio widens both ends."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = numerators / denominators
    low = np.quantile(np.where(np.isnan(ratios), 0, ratios), 0.025, method="lower")
    high = np.quantile(np.where(np.isnan(ratios), np.inf, ratios), 0.975, method="higher")
    return float(low), float(high)


def compute_critical_difference(group_count: int, problem_count: int) -> float:
    """Compute the smallest difference in mean rank that is significant at 5% in Nemenyi's test."""
    from scipy.stats import studentized_range

    quantile = studentized_range.ppf(0.95, group_count, np.inf)
    return float(quantile * np.sqrt(group_count * (group_count + 1) / (12 * problem_count)))


def run_friedman_test(ranks: Floats) -> float:
    """Return the p-value for ranks shaped `(problems, groups)`. SciPy's requires three groups."""
    from scipy.stats import chi2

    group_count = ranks.shape[1]
    centered = ranks - (group_count + 1) / 2
    between_groups, total = (centered.sum(axis=0) ** 2).sum(), (centered**2).sum()
    if not total:
        return 1.0
    return float(chi2.sf((group_count - 1) * between_groups / total, group_count - 1))
