"""Gene importances, against functions whose Sobol total effects are known."""

import itertools

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch import Float, OneOf, UserError
from evoarch.analysis.estimates import estimate_final_values
from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.importance import compute_importances

UNIT = Float(0, 1)
SPACE = {"a": UNIT, "b": UNIT, "unused": UNIT}
EXPECTED = {"a": 0.8, "b": 0.2, "unused": 0}


def compute_loss(design):
    return 2 * design["a"] + design["b"]


def build_settings(evaluations, algorithm="random_search"):
    return {"direction": "minimize", "budget": {"evaluations": evaluations}, "algorithm": algorithm}


@pytest.mark.parametrize("algorithm", ["random_search", "bayesian_evolution"])
def test_importances_follow_the_known_effects(search, algorithm):
    def compute_conditional_loss(design):
        return compute_loss(design) + 2 * (design["head"].get("y", 0.5) - 0.5)

    space = SPACE | {"head": OneOf({"p": {"z": UNIT}, "q": {"y": UNIT}})}
    fractions = search(
        compute_conditional_loss, space, **build_settings(80, algorithm)
    ).importances()
    expected = {"a": 1 / 2, "head.y": 1 / 4, "head.type": 1 / 8, "b": 1 / 8}
    assert fractions == pytest.approx(expected | {"unused": 0, "head.z": 0}, abs=0.08)
    assert sum(fractions.values()) == pytest.approx(1)
    assert list(fractions.values()) == sorted(fractions.values(), reverse=True)


@pytest.mark.parametrize("trial_count", [100, 2000])
def test_diverged_trials_do_not_hide_the_effects(trial_count):
    genes = pl.DataFrame(np.random.default_rng(0).random((trial_count, 3)), list(SPACE))
    losses = compute_loss(genes).to_numpy(writable=True)
    losses[:: trial_count // 4] = [1e9, 1e3, np.inf, np.nan]
    fractions = compute_importances(list(map(GeneAxis, genes)), -losses)
    assert fractions == pytest.approx(EXPECTED, abs=0.08)


def test_stopped_trials_count_with_their_estimated_final_value(search):
    class StopMostTrials(evoarch.Stopping):
        def __init__(self):
            self.last_steps = itertools.cycle([9, 1, 3])
            self.last_step = None

        def should_stop(self, curve):
            if len(curve.values) == 1:
                self.last_step = next(self.last_steps)
            return len(curve.values) == self.last_step

    def train_model(design):
        for step in range(1, 6):
            yield compute_loss(design) + 10 / step - 2

    result = search(train_model, SPACE, stopping=StopMostTrials, **build_settings(21))
    assert result.history["objective"].count() == 7
    assert result.importances() == pytest.approx(EXPECTED, abs=0.1)
    true_losses = compute_loss(result.trials).clip(result.objective).to_numpy()
    assert result.build_trial_data().values == pytest.approx(true_losses)


def test_estimates_follow_a_saturating_metric():
    rows = pl.DataFrame(
        {
            "run": 0,
            "id": range(5),
            "genotype": list("abcde"),
            "objective": [0.8, 0.9, None, None, None],
            "partial_objective": [None, None, 0.5, 0.1, None],
            "trial_steps": [2, 2, 1, 1, 0],
        }
    )
    curves = pl.DataFrame({"run": 0, "id": [0, 1], "step": 1, "objective": [0.2, 0.8]})
    expected = [0.8, 0.9, 0.85, 0.7, np.nan]
    assert estimate_final_values(rows, curves, 1) == pytest.approx(expected, nan_ok=True)


def test_low_fidelity_trials_count_with_their_estimated_final_value(search):
    result = search(
        lambda design, context: compute_loss(design) + 9 - context.fidelity,
        SPACE,
        fidelities=[1, 3, 9],
        **build_settings(30, "bayesian_evolution"),
    )
    assert result.history["objective"].has_nulls()
    true_losses = compute_loss(result.trials).clip(result.objective).to_numpy()
    assert result.build_trial_data().values == pytest.approx(true_losses)


def test_importances_never_come_from_a_thinned_history(search):
    settings = build_settings(30) | {"history": "improvements"}
    result = search(compute_loss, SPACE, output="out", **settings)
    assert len(result.history) < 10 and result.trials["objective"].count() == 30
    assert evoarch.result("out").importances() == pytest.approx(EXPECTED, abs=0.1)
    with pytest.raises(UserError, match="history=all"):
        search(compute_loss, SPACE, **settings).importances()


def test_importances_are_rejected_for_few_trials_or_pure_noise(search):
    rng = np.random.default_rng(0)
    with pytest.raises(UserError, match=r"too few trials.*8 have a value"):
        search(compute_loss, SPACE, **build_settings(8)).importances()
    with pytest.raises(UserError, match="do not predict"):
        search(lambda _: rng.random(), SPACE, **build_settings(60)).importances()
