import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoarch
from evoarch_algorithms.surrogate_study.ranking import compute_mnrp


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 40)), min_size=2, max_size=60))
def test_mnrp_counts_strictly_reversed_pairs(points):
    expected = np.mean(
        [(a - c) * (b - d) < 0 for (a, b), (c, d) in itertools.combinations(points, 2)]
    )
    assert compute_mnrp(*np.transpose(points)) == pytest.approx(expected)


def test_mnrp_of_perfect_reversed_and_constant_predictions():
    truth = np.arange(100_000.0)
    assert [compute_mnrp(truth, predicted) for predicted in (truth, -truth, 0 * truth)] == [0, 1, 0]


@pytest.mark.slow
def test_the_study_agrees_with_the_reference_values(cli, full_data):
    done = cli("-m", "experiment=surrogate_study", "study.sizes=[50,200]", "repeats=12", "output=o")
    assert "partly modelled" in Path("o/report/index.html").read_text()
    assert "Partial" not in done.stderr
    assert Path("o/report/figures/surrogate_ranking.pdf").exists()
    keys = ("study.sampling", "study.augmentation", "architectures")
    means = (
        evoarch.load("o", "history").group_by(keys).agg(pl.col("mnrp").mean()).sort(keys)["mnrp"]
    )
    assert means.to_list() == pytest.approx(
        [0.346, 0.246, 0.278, 0.193, 0.360, 0.253, 0.306, 0.204], abs=0.04
    )


def test_the_study_takes_any_surrogate_on_either_benchmark(search):
    history = search(
        study={"name": "surrogate_ranking", "sizes": [10, 100]}, surrogate="gaussian_process"
    ).history
    assert history["kendall_tau"][1] > max(history["kendall_tau"][0], 0.4)
