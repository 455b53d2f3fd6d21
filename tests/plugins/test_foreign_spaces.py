"""Other tools' spaces, against the sampling formulas of those tools."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evoarch
from evoarch import Float, Int, UserError
from evoarch.spaces import DeclaredSpace
from evoarch_user_problems.foreign import translate_foreign_space

NATIVE_SPACE = {"depth": Int(1, 4), "kind": ["a", "b"], "rate": Float(1e-4, 1, log=True)}
FOREIGN_FILES = {
    "nni": """{"depth": {"_type": "randint", "_value": [1, 5]},
        "kind": {"_type": "choice", "_value": ["a", "b"]},
        "rate": {"_type": "loguniform", "_value": [1e-4, 1]}}""",
    "wandb": """
method: bayes
metric: {name: loss, goal: minimize}
parameters:
  depth: {min: 1, max: 4}
  kind: {values: [a, b]}
  rate: {distribution: log_uniform_values, min: 1e-4, max: 1}""",
    "hydra": """
defaults: [_self_]
hydra:
  sweeper:
    params:
      +depth: range(1, 5)
      kind: a, 'b'
      rate: tag(log, interval(1e-4, 1))""",
    "hydra search_space": """
hydra:
  sweeper:
    search_space:
      depth: {type: int, low: 1, high: 4}
      kind: {type: categorical, choices: [a, b]}
      rate: {type: float, low: 1e-4, high: 1, log: true}""",
    "configspace": """{"conditions": [], "forbiddens": [], "hyperparameters": [
        {"name": "depth", "type": "uniform_int", "lower": 1, "upper": 4, "log": false},
        {"name": "kind", "type": "categorical", "choices": ["a", "b"], "weights": null},
        {"name": "rate", "type": "uniform_float", "lower": 1e-4, "upper": 1, "log": true}]}""",
}
PROBABILITIES = (np.arange(2000) + 0.5) / 2000
NORMAL = stats.norm.ppf(PROBABILITIES)


def ask_designs(space, count=10):
    optimizer = evoarch.Optimizer(space, direction="minimize", algorithm="random_search")
    return [optimizer.ask().design for _ in range(count)]


def sample_designs(declaration, count=600):
    space = DeclaredSpace(translate_foreign_space(declaration))
    return space.designs(space.sample(count, np.random.default_rng(0)))


def list_designs(declaration):
    space = DeclaredSpace(translate_foreign_space(declaration))
    return space.designs(space.architectures)


def make_nni(type_name, *arguments):
    return {"x": {"_type": type_name, "_value": list(arguments)}}


def make_wandb(distribution=None, **arguments):
    return {"parameters": {"x": {"distribution": distribution, **arguments}}}


def make_hydra(sweep):
    return {"hydra": {"sweeper": {"params": {"x": sweep}}}}


def make_config_space(*hyperparameters, conditions=()):
    return {"hyperparameters": list(hyperparameters), "conditions": list(conditions)}


def compute_uniform(low, high):
    return low + PROBABILITIES * (high - low)


def compute_log_uniform(low, high):
    return np.exp(compute_uniform(math.log(low), math.log(high)))


def round_to_step(values, step):
    return np.round(values / step) * step


def assert_same_distribution(values, expected_values):
    values, expected_values = np.round(values, 9), np.round(expected_values, 9)
    assert stats.ks_2samp(values, expected_values, method="asymp").statistic < 0.07


@pytest.mark.parametrize("tool", FOREIGN_FILES)
def test_foreign_file_gives_the_same_designs_as_the_native_space(tool):
    Path("space.yaml").write_text(FOREIGN_FILES[tool])
    assert ask_designs("space.yaml") == ask_designs(NATIVE_SPACE)


@pytest.mark.parametrize(
    ("space", "expected_values"),
    [
        (make_nni("quniform", 2, 10, 5), [2, 5, 10]),
        (make_nni("quniform", 0, 10, 2.5), [0, 2.5, 5, 7.5, 10]),
        (make_nni("quniform", 0.1, 0.99, 0.25), [0.1, 0.25, 0.5, 0.75, 0.99]),
        (make_nni("quniform", 3, 11.5, 5), [5, 10]),
        (make_nni("qloguniform", 1, 30, 8), [1, 8, 16, 24, 30]),
        (make_nni("randint", 0.5, 3.5), [1, 2, 3]),
        (make_wandb("q_uniform", min=2, max=13, q=5), [0, 5, 10, 15]),
        (make_wandb("q_log_uniform_values", min=8, max=1024, q=8), range(8, 1025, 8)),
        (make_wandb("q_uniform", min="1e-1", max=0.3, q="1e-1"), [0.1, 0.2, 0.3]),
        (make_wandb("q_log_uniform", min=0, max=2), range(1, 8)),
        (make_wandb(values=[1, 2, 3], probabilities=[0.5, 0, 0.5]), [1, 3]),
        (make_hydra("tag(log, range(8, 257, 8))"), range(8, 257, 8)),
        (make_hydra("tag(log, range(99, 0, -7))"), range(1, 100, 7)),
        (make_hydra("tag(log, range(0.1, 0.5, 0.1))"), [0.1, 0.2, 0.3, 0.4]),
    ],
    ids=str,
)
def test_discrete_parameter_has_exactly_the_values_that_its_tool_gives(space, expected_values):
    assert sorted(design["x"] for design in list_designs(space)) == list(expected_values)
    assert {design["x"] for design in sample_designs(space, 100)} <= set(expected_values)


@pytest.mark.parametrize(
    ("space", "quantiles"),
    [
        (make_nni("normal", 1, 2), 1 + 2 * NORMAL),
        (make_nni("qnormal", 1, 2, 0.5), round_to_step(1 + 2 * NORMAL, 0.5)),
        (make_nni("lognormal", -3, 2), np.exp(-3 + 2 * NORMAL)),
        (make_nni("qlognormal", 1, 1, 2), round_to_step(np.exp(1 + NORMAL), 2)),
        (make_wandb("log_normal"), np.exp(NORMAL)),
        (make_wandb("q_normal", sigma=3), round_to_step(3 * NORMAL, 1)),
        (make_wandb("beta", a=2), np.sqrt(PROBABILITIES)),
        (make_wandb("inv_log_uniform", min=1, max=4), np.exp(-compute_uniform(1, 4))),
        (make_wandb("inv_log_uniform_values", min=1, max=9), compute_log_uniform(1, 9)),
        (
            make_wandb("q_log_uniform", min=1, max=6, q=4),
            round_to_step(np.exp(compute_uniform(1, 6)), 4),
        ),
        (make_wandb(values=[5, 1], probabilities=[0.8, 0.2]), np.where(PROBABILITIES < 0.8, 5, 1)),
        (make_hydra("tag(log, range(8, 257, 8))"), round_to_step(compute_log_uniform(4, 260), 8)),
        (
            make_config_space({"name": "x", "type": "normal_float", "mu": 0.2, "sigma": 0.01}),
            0.2 + 0.01 * NORMAL,
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_samples_follow_the_formula_of_their_tool(space, quantiles):
    assert_same_distribution([design["x"] for design in sample_designs(space)], quantiles)


def test_hydra_interval_excludes_its_end():
    space = DeclaredSpace(translate_foreign_space(make_hydra("interval(0, 1)")))
    lowest, highest = space.designs(np.array([[0.0], [1.0]]))
    assert lowest["x"] == 0
    assert 0.999 < highest["x"] < 1


def test_hyperparameters_are_distributed_as_in_config_space(needs):
    library = needs("ConfigSpace")
    space = library.ConfigurationSpace(seed=0)
    space.add(
        library.Float("normal", (0, 1), distribution=library.Normal(0.2, 0.3)),
        library.Float("log_normal", (1, 1e3), distribution=library.Normal(30, 2), log=True),
        library.Float("log_beta", (1e-3, 1), distribution=library.Beta(2, 5), log=True),
        library.Integer("normal_int", (1, 6), distribution=library.Normal(2, 1)),
        library.Integer("beta_int", (0, 4), distribution=library.Beta(3, 1)),
        library.Categorical("weighted", [3, 1, 2], weights=[6, 1, 1]),
    )
    designs, configurations = sample_designs(space), space.sample_configuration(2000)
    for name in space:
        assert_same_distribution([d[name] for d in designs], [c[name] for c in configurations])


def test_conditions_allow_the_same_designs_as_in_config_space(needs):
    library = needs("ConfigSpace")
    space = library.ConfigurationSpace(seed=0)
    size = library.OrdinalHyperparameter("size", [64, 8, 32, 16], default_value=32)
    kind, *children = (library.Categorical(name, ["p", "q"]) for name in "abcd")
    space.add(size, kind, *children)
    space.add(
        library.GreaterThanCondition(kind, size, 8),
        library.NotEqualsCondition(children[0], kind, "p"),
        library.AndConjunction(
            library.NotEqualsCondition(children[1], size, 8),
            library.NotEqualsCondition(children[1], size, 32),
            library.LessThanCondition(children[1], size, 16),
        ),
        library.OrConjunction(
            library.InCondition(children[2], size, [8]),
            library.EqualsCondition(children[2], kind, "q"),
        ),
    )
    expected = {frozenset(dict(c).items()) for c in space.sample_configuration(1000)}
    assert Counter(frozenset(design.items()) for design in list_designs(space)) == Counter(expected)


def test_config_space_conditions_are_read_from_a_dict():
    genes = [{"name": name, "type": "uniform_int", "lower": 1, "upper": 9} for name in "abc"]
    operands = [
        {"child": "c", "parent": "a", "type": "GT", "value": 6},
        {"child": "c", "parent": "b", "type": "IN", "values": [1, 2]},
    ]
    condition = {"child": "c", "type": "OR", "conditions": operands}
    designs = ask_designs(make_config_space(*genes, conditions=[condition]), 60)
    assert all(("c" in d) == (d["a"] > 6 or d["b"] < 3) for d in designs)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (make_nni("randint", 1, 2, 8), r"NNI's parameter 'x'.*takes \[lower, upper\]"),
        (make_nni("uniform", 0, 1, 0.1), r"'x'.*takes \[low, high\]"),
        (make_nni("quniform", 0, 1, 0), "'x'.*q must be above 0"),
        (make_nni("quniform", None, 1, 0.5), "'x'.*low must be a finite number, not None"),
        (make_nni("normal", 0, -1), "'x'.*sigma"),
        (make_nni("unifrom", 0, 1), "'x'.*Did you mean 'uniform'"),
        (make_nni("choice", {"_name": "a"}, "b"), "'x'.*_name"),
        ({"x": {"_type": "choice", "_value": "abc"}}, "'x'.*must be a list"),
        (make_wandb(min=0), "'x'.*lacks 'max'"),
        (make_wandb(min=0, max=8, q=2), "'x'.*q_uniform"),
        (make_wandb("uniform", min=0, max=8, step=2), "'x'.*'step'"),
        (make_wandb("uniform", values=[0, 8]), "'x'.*'values'"),
        (make_wandb(values=[1, 2], probabilities=[1]), "'x'.*2 weights"),
        (make_hydra("glob(*)"), "'x'.*glob"),
        (make_hydra("range(3, 3)"), "'x'.*empty"),
        (make_hydra("tag(log, range(0, 64, 8))"), "'x'.*above 0"),
        ({"hydra": {"sweeper": {"custom_search_space": "m.f"}}}, "custom_search_space"),
        ({"hydra": {"sweeper": {"n_trials": 5}}}, r"hydra\.sweeper\.params"),
        (make_config_space() | {"forbiddens": [{}]}, "`valid`"),
        (make_config_space({"type": "constant"}), "unique 'name'"),
    ],
)
def test_unreadable_parameter_is_rejected_by_name(space, message):
    with pytest.raises(UserError, match=message):
        ask_designs(space)
