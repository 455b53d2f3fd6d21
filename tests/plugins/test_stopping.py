import numpy as np
import polars as pl
import pytest

from evoarch import Curve, Float
from evoarch_algorithms.stopping.rank_rules import Halving, Median


def iterate_stop_steps(rule, toolbox, curves):
    rule.start(toolbox)
    for values in curves:
        curve = Curve(np.zeros(1), state="complete", result=(values[-1],))
        for value in values:
            curve.values.append((value,))
            if rule.should_stop(curve):
                curve.state = "stopped"
                break
        rule.learn(curve)
        yield len(curve.values)


def test_halving_matches_optuna_pruner(create_toolbox, needs):
    optuna = needs("optuna")
    rng = np.random.default_rng(0)
    curves = (rng.random((60, 1)) + 0.3 * rng.random((60, 20))).tolist()
    pruner = optuna.pruners.SuccessiveHalvingPruner(1, 3)
    study, expected = optuna.create_study(direction="maximize", pruner=pruner), []
    for values in curves:
        trial = study.ask()
        for step, value in enumerate(values, 1):
            trial.report(value, step)
            if trial.should_prune():
                break
        study.tell(trial, value)
        expected.append(step)
    assert list(iterate_stop_steps(Halving(), create_toolbox(), curves)) == expected


def test_median_stops_curves_below_the_median(create_toolbox):
    curves = [[n, n, n] for n in range(5)] + [[1.5, 9, 9], [2.5, 0, 9], [2.5, 2.5, 0]]
    assert list(iterate_stop_steps(Median(), create_toolbox(), curves)) == [3, 3, 3, 3, 3, 1, 2, 3]


def run_curve_search(search, curve, **settings):
    def train(design, context):
        yield from curve(design["x"], np.arange(1, 21), np.random.default_rng(context.seed))

    budget = {"budget": {"steps": 600}, "repeats": 5, "algorithm": "random_search"}
    return search(train, {"x": Float(0, 1)}, direction="maximize", **budget, **settings)


def test_default_stops_many_trials_if_early_values_are_predictive(search):
    result = run_curve_search(search, lambda x, steps, rng: x - 1 / steps)
    assert result.runs["evaluations"].min() > 3 * 30 and result.runs["objective"].min() > 0.92


def test_default_stops_few_trials_if_early_values_are_noise(search):
    result = run_curve_search(search, lambda x, steps, rng: np.where(steps < 20, rng.random(20), x))
    assert result.runs["objective"].mean() > 0.94 and result.runs["evaluations"].mean() < 3 * 30


@pytest.mark.parametrize(("stopping", "finds"), [("predictive", True), ("halving", False)])
def test_only_the_predictive_rule_finds_slow_starters(search, stopping, finds):
    result = run_curve_search(
        search, lambda x, steps, rng: x * (steps / 10 - 1.5), stopping=stopping
    )
    assert (result.runs["objective"].mean() > 0.47) == finds


@pytest.mark.parametrize("running_totals", [True, False])
def test_a_table_of_curves_charges_each_step(search, running_totals):
    rows = [
        (width, epoch, width - 10 / epoch, 2.0 * epoch if running_totals else 2.0)
        for epoch in range(1, 10)
        for width in range(30)
    ]
    pl.DataFrame(rows, ["width", "epoch", "acc", "time"], orient="row").write_csv("curves.csv")
    roles = {"genes": ["width"], "objective": "acc", "step": "epoch", "cost": "time"}
    problem = {"name": "table", "path": "curves.csv", "direction": "maximize", **roles}
    result = search(problem=problem, budget={"steps": 120})
    steps = result.history["trial_steps"].sum()
    assert result.objective == 29 - 10 / 9 and len(result.history) > 120 / 9
    assert result.runs["cost"][0] == 2 * steps == 2 * len(result.curves) <= 240


def test_a_table_of_fidelities_returns_a_full_fidelity_result(search):
    rows = [(w, e, w + 100 / e, float(e)) for e in (50, 2) for w in range(100)]
    pl.DataFrame(rows, ["width", "epochs", "acc", "time"], orient="row").write_csv("table.csv")
    roles = {"genes": ["width"], "objective": "acc", "fidelity": "epochs", "cost": "time"}
    problem = {"name": "table", "path": "table.csv", "direction": "maximize", **roles}
    result = search(problem=problem, budget={"cost": 200})
    assert (result.best, result.objective) == ({"width": 99}, 101)
    assert result.runs["cost"][0] == result.history["trial_fidelity"].sum() <= 200
