import os
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import evoarch

SPACE = {"x": range(10)}
BUDGET = {"budget": {"evaluations": 10}}


def test_metrics_keys_and_the_best_trial_s_directory(search):
    def train_model(design, *, context):
        (context.folder / "weights").write_text(str(design["x"]))
        return {"loss": np.float32(abs(design["x"] - 4)), "cost": design["x"], "curve": [1, 2]}

    result = search(train_model, SPACE, key="loss", direction="minimize", output="o", **BUDGET)
    assert (result.best, result.objective) == ({"x": 4}, 0)
    assert (result.best_folder / "weights").read_text() == "4"
    assert (result.best_run["cost_metric"], result.best_run["curve"]) == (4, "[1, 2]")


def test_a_metric_of_any_type_is_kept_as_text(search):
    result = search(
        lambda design: {"score": design["x"], "odd": (n for n in ()), "file": "\udcff"},
        {"x": [1, 2]},
        direction="maximize",
        budget={"evaluations": 2},
    )
    assert result.best == {"x": 2} and result.history["odd"].str.contains("generator").all()
    assert result.history["file"][0] == r"\udcff"


@pytest.mark.parametrize("kind", [Decimal, Fraction, np.longdouble, lambda x: x or -(10**400)])
def test_any_real_number_is_a_score(search, kind):
    result = search(lambda design: kind(design["x"]), SPACE, direction="maximize", **BUDGET)
    assert result.objective == 9 and not result.history["error"].count()


@pytest.mark.parametrize("algorithm", ["bayesian_evolution", "neural_predictor", "nas_ea_fa_v2"])
@pytest.mark.parametrize("scale", [1e-9, 1e30, 1e306])
def test_the_scale_of_the_scores_does_not_affect_a_search(search, algorithm, scale):
    # Of 100 random designs, the best has a sum of 10 or less with a chance of 4%.
    result = search(
        lambda design: scale * (1 + sum(design.values())),
        {name: range(10) for name in "abcdefgh"},
        direction="minimize",
        algorithm=algorithm,
        budget={"evaluations": 100},
    )
    assert sum(result.best.values()) <= 10
    assert result.objective == result.history["objective"].min()


def test_an_objective_may_change_the_working_directory(search):
    (elsewhere := Path("elsewhere").absolute()).mkdir()

    def compute_score(design, context):
        os.chdir(elsewhere)
        (context.folder / "weights").write_text(str(design["x"]))
        return design["x"]

    result = search(compute_score, SPACE, direction="maximize", output="o", **BUDGET)
    assert (result.best_folder / "weights").read_text() == "9"
    assert evoarch.load(elsewhere.parent / "o")["objective"][0] == 9
    assert not any(elsewhere.iterdir())


def test_an_optional_second_parameter_is_not_the_context(search):
    assert (
        search(
            lambda design, scale=2: scale * design["x"], SPACE, direction="maximize", **BUDGET
        ).objective
        == 18
    )


@pytest.mark.parametrize("space", ["nasbench101", "nasbench201"])
def test_cells_with_a_user_objective_and_a_free_limit_that_costs_no_training(search, space):
    limit, designs = {"nasbench101": 4e6, "nasbench201": 2e5}[space], []
    result = search(
        lambda design: designs.append(design) or len(str(design)),
        space,
        key=["score", "params"],
        direction=["maximize", "minimize"],
        limits={"params": limit},
        **BUDGET,
    )
    assert len(designs) == 10 and result.history["params"].max() <= limit
    assert result.best in designs and 0 < len(result.front) < 10


def test_closures_over_different_values_are_different_searches(search):
    def build_objective(shift):
        return lambda design: design["x"] + shift

    search(build_objective(1), SPACE, direction="maximize", output="o", **BUDGET)
    with pytest.raises(evoarch.UserError, match="changed:\n  shift"):
        search(build_objective(2), SPACE, direction="maximize", output="o", **BUDGET)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (BUDGET, "direction must be given"),
        ({"direction": "maximize"}, "no preset budget"),
        ({"direction": "max", **BUDGET}, "Choices: maximize, minimize"),
        ({"direction": "maximize", "key": ["a", "b"], **BUDGET}, "one entry for each"),
        ({"direction": "maximize", "key": "acc", **BUDGET}, r"returned \['loss'\], but not 'acc'"),
        ({"direction": "maximize", "timeuot": 3, **BUDGET}, "Did you mean 'timeout'"),
        (
            {"direction": "maximize", "valid": lambda design: False, **BUDGET},
            "No design of the space satisfies",
        ),
        (
            {"direction": "maximize", "known": 77, **BUDGET},
            "must be a directory",
        ),
    ],
)
def test_bad_settings(search, settings, message):
    with pytest.raises(evoarch.UserError, match=message):
        search(lambda design: {"loss": 1}, SPACE, **settings)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ("missing:evaluate", "no module 'missing'"),
        ("user_module:evaluat", "Did you mean 'evaluate'?"),
        ("user_module", "written as module:function"),
        ("user_module.py:nothing", "must take (design) or (design, context)"),
        ("broken_module:evaluate", "No module named 'torhc'"),
    ],
)
def test_a_function_that_cannot_be_used(get_cli_error, objective, message):
    Path("user_module.py").write_text("def evaluate(design): return 1\ndef nothing(): pass")
    Path("broken_module.py").write_text("import torhc")
    arguments = [
        "problem=function",
        "problem.space={x:[1,2]}",
        "problem.direction=minimize",
        "budget.evaluations=2",
    ]
    assert message in get_cli_error(*arguments, f"problem.objective={objective}")
