import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evoarch
from evoarch.analysis import pareto
from evoarch.report import half_interval, statistics
from evoarch.report.progressions import Progression

SAMPLES = st.lists(st.integers(0, 60), min_size=2, max_size=25).map(np.array)


@given(SAMPLES, SAMPLES)
def test_mann_whitney_agrees_with_scipy(first, second):
    expected, test = (
        stats.mannwhitneyu(first, second),
        statistics.run_mann_whitney_test(first, second),
    )
    assert test.p_value == pytest.approx(np.nan_to_num(expected.pvalue, nan=1))
    assert test.effect_size == pytest.approx(
        np.mean([(a > b) + (a == b) / 2 for a in first for b in second])
    )


def test_holm_correction_matches_a_worked_example():
    assert statistics.apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx(
        [0.09, 0.04, 0.09, 0.6]
    )


def test_confidence_interval_agrees_with_scipy():
    sample = np.array([1.0, 4, 4, 9, 2])
    assert sample.mean() + half_interval(sample) == pytest.approx(
        stats.ttest_1samp(sample, 0).confidence_interval().high
    )


def test_expected_running_time_includes_unfinished_runs():
    totals = np.array([100.0, 100, 90])
    assert statistics.compute_expected_running_time(np.array([10, 30, np.inf]), totals) == 65
    assert statistics.compute_expected_running_time(np.full(3, np.inf), totals) == np.inf


def test_speed_up_interval_agrees_with_scipy_bootstrap():
    slow, fast = np.random.default_rng(0).exponential([[5], [1]], (2, 200))
    resampled = [statistics.sample_running_times(x, x, seed) for seed, x in enumerate((slow, fast))]
    expected = stats.bootstrap(
        (slow, fast), lambda a, b, axis: a.mean(axis) / b.mean(axis), method="percentile", rng=0
    )
    assert statistics.compute_ratio_interval(*resampled) == pytest.approx(
        expected.confidence_interval, rel=0.02
    )


def test_progression_matches_a_worked_example():
    losses = {"objective": np.array([9.0, 4, 1, 7, 5])}
    progression = Progression(
        np.array([0, 0, 0, 1, 1]), np.array([1.0, 3, 8, 2, 6]), losses, np.array([10.0, 10]), -1
    )
    np.testing.assert_array_equal(
        progression.get_values_at(np.array([1.0, 3, 7, 10])), [[9, 4, 4, 1], [np.nan, 7, 5, 5]]
    )
    assert progression.compute_times_to_target(4).tolist() == [3, np.inf]
    assert [progression.compute_time_to_mean(target) for target in (99, 5.5, 4.5, 3, 2)] == [
        2,
        3,
        6,
        8,
        np.inf,
    ]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=12))
def test_front_and_hypervolume_agree_with_counting(points):
    objectives = (evoarch.Objective("gain"), evoarch.Objective("size", "minimize"))
    history = pl.DataFrame(points, ["objective", "size"], orient="row").with_columns(run=0)
    front = pareto.compute_front(history, objectives)
    undominated = {
        p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)
    }
    assert sorted(front.select("objective", "size").rows()) == sorted(undominated)
    squares = sum(
        any(x < gain and y >= size for gain, size in points) for x in range(10) for y in range(8)
    )
    assert pareto.compute_hypervolumes(front, [0, 1], objectives, [0, 8]) == [squares, 0]
