"""Groups, lists, repeats, alternatives and conditions, against explicitly enumerated designs."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from evoarch import Float, Int, OneOf, Repeat, UserError
from evoarch.config.registry import get_registry
from evoarch.spaces import DeclaredSpace, read_space

NETWORK = {
    "optimizer": {"rate": Float(1e-4, 1, log=True), "decay": Float(0, 0.1)},
    "layers": Repeat({"width": Int(8, 128, log=True), "skip": bool}, 1, 6),
    "head": OneOf({"linear": {}, "mlp": {"width": Int(8, 64)}}),
}
NETWORK_YAML = """
optimizer: {rate: {float: [1e-4, 1], log: true}, decay: {float: [0, 0.1]}}
layers: {repeat: [1, 6], of: {width: {int: [8, 128], log: true}, skip: bool}}
head: {one_of: {linear: {}, mlp: {width: {int: [8, 64]}}}}
"""
SMALL_SEARCH = {"budget": {"evaluations": 25}, "direction": "minimize"}


def list_designs(declaration):
    space = DeclaredSpace(declaration)
    return sorted(map(json.dumps, space.designs(space.architectures)))


def list_sequences(values, low, high):
    return [list(x) for n in range(low, high + 1) for x in itertools.product(values, repeat=n)]


def compute_size(design):
    return sum(layer["width"] for layer in design["layers"])


@pytest.mark.parametrize(
    ("declaration", "values"),
    [
        (Repeat([1, 2], 0, 3), list_sequences([1, 2], 0, 3)),
        (
            Repeat(Repeat(bool, 1, 2), 1, 2),
            list_sequences(list_sequences([False, True], 1, 2), 1, 2),
        ),
        ([Int(1, 2), 5, Int(3, 4)], [[a, 5, b] for a in (1, 2) for b in (3, 4)]),
        (
            Repeat(OneOf({"pool": {}, "conv": {"k": [3, 5]}}), 1, 2),
            list_sequences(
                [{"type": "pool"}, {"type": "conv", "k": 3}, {"type": "conv", "k": 5}], 1, 2
            ),
        ),
    ],
)
def test_a_structure_has_each_design_once(declaration, values):
    assert list_designs({"x": declaration}) == sorted(json.dumps({"x": value}) for value in values)


@pytest.mark.parametrize(
    ("when", "is_expected_active"),
    [
        ({"depth": "> 2"}, lambda d: d["depth"] > 2),
        ({"depth": {">=": 2, "<": 4}}, lambda d: 2 <= d["depth"] < 4),
        ({"rate": "<= 0.01"}, lambda d: d["rate"] <= 0.01),
        ({"kind": "!= a", "depth": [1, 4]}, lambda d: d["kind"] != "a" and d["depth"] in (1, 4)),
        ([{"kind": "a"}, {"rate": "> 0.1"}], lambda d: d["kind"] == "a" or d["rate"] > 0.1),
    ],
)
def test_gene_is_active_exactly_when_its_condition_holds(when, is_expected_active):
    parents = {"depth": Int(1, 4), "rate": Float(1e-4, 1, log=True), "kind": list("abc")}
    space = DeclaredSpace({"extra": Float(0, 1, when=when), **parents})
    designs = space.designs(space.sample(300, np.random.default_rng(0)))
    assert ["extra" in design for design in designs] == list(map(is_expected_active, designs))
    assert 0 < sum(map(is_expected_active, designs)) < 300


def test_yaml_equals_python_and_text_round_trips():
    Path("space.yaml").write_text(NETWORK_YAML)
    python_space, yaml_space = DeclaredSpace(NETWORK), DeclaredSpace(read_space(Path("space.yaml")))
    rows = python_space.sample(100, np.random.default_rng(0))
    assert (
        python_space.designs(rows)
        == yaml_space.designs(rows)
        == python_space.designs(python_space.parse(python_space.text(rows)))
    )


def test_too_deep_or_too_large_space_is_rejected_with_the_path():
    deep, wide = Int(1, 2), Repeat(Repeat(bool, 1, 10**9), 1, 10**9)
    for _ in range(50):
        deep = {"a": deep}
    with pytest.raises(UserError, match=r"'a\.a\.a\.a\.a\.a\.a\.a\.a'.*more than 8 deep"):
        DeclaredSpace(deep)
    with pytest.raises(UserError, match=r"'x.*1,000"):
        DeclaredSpace({"x": wide})


@pytest.mark.parametrize(
    "algorithm", sorted(get_registry().entries["algorithm"].keys() - {"population_based_training"})
)
def test_every_algorithm_satisfies_a_limit_on_a_descriptor(search, algorithm):
    trained_sizes = []

    def train_model(design):
        trained_sizes.append(compute_size(design))
        return -compute_size(design)

    describe = {"describe": lambda design: {"size": compute_size(design)}, "limits": {"size": 100}}
    result = search(train_model, NETWORK, algorithm=algorithm, **describe, **SMALL_SEARCH)
    assert result.history["size"].to_list() == trained_sizes
    assert compute_size(result.best) == max(trained_sizes) <= 100


def test_descriptor_can_be_an_objective(search):
    result = search(
        lambda design: {"loss": 1 / sum(design["widths"])},
        {"widths": Repeat([1, 2], 1, 2)},
        describe=lambda design: {"params": sum(design["widths"])},
        key=["loss", "params"],
        direction=["minimize", "minimize"],
        budget={"evaluations": 6},
    )
    assert set(result.front["params"]) == {1, 2, 3, 4}


def test_mutation_inserts_copies_and_removes_entire_blocks(create_toolbox):
    space = {"x": Repeat(Float(0, 1), 1, 5), "head": OneOf({"a": {}, "b": {"y": Float(0, 1)}})}
    problem = {"name": "function", "objective": len, "space": space, "direction": "minimize"}
    toolbox = create_toolbox(problem=problem, mutation="one_bit")
    design, outcome_counts = {"x": [0.125, 0.5, 0.75], "head": {"type": "a"}}, Counter()
    parents = np.tile(toolbox.space.genotype(design), (600, 1))
    for child in toolbox.space.designs(toolbox.mutate(parents)):
        assert child != design  # no inactive gene was chosen
        if len(blocks := child["x"]) == 4:
            assert list(dict.fromkeys(x for x in blocks if x in design["x"])) == design["x"]
            outcome_counts["copied" if len(set(blocks)) == 3 else "inserted"] += 1
        elif len(blocks) == 2:
            outcome_counts[tuple(blocks)] += 1
    assert set(outcome_counts) == {"copied", "inserted", *itertools.combinations(design["x"], 2)}


@pytest.mark.parametrize("crossover", ["uniform", "one_point"])
def test_crossover_never_splits_a_block(create_toolbox, crossover):
    space = {"x": Repeat({"a": Int(0, 9), "b": Int(0, 9)}, 1, 4)}
    problem = {"name": "function", "objective": len, "space": space, "direction": "minimize"}
    toolbox = create_toolbox(problem=problem, algorithm="nsga2", crossover=crossover)
    parents = [
        np.tile(toolbox.space.genotype({"x": [{"a": n, "b": n} for n in numbers]}), (200, 1))
        for numbers in ((0, 1, 2), (6, 7, 8, 9))
    ]
    children = toolbox.space.designs(np.concatenate(toolbox.mate(*parents)))
    assert all(block["a"] == block["b"] for child in children for block in child["x"])
    assert any(child["x"][0]["a"] < 3 and child["x"][-1]["a"] > 5 for child in children)


def test_restrictive_rule_is_sampled_by_random_walks(search):
    calls = []

    def is_valid(design):  # one design in about 500,000
        calls.append(1)
        return sum(design.values()) <= 12

    space = {f"x{n}": Int(0, 15) for n in range(9)}
    result = search(lambda design: -design["x0"], space, valid=is_valid, **SMALL_SEARCH)
    designs = list(map(json.loads, result.history["genotype"]))
    assert len(set(map(str, designs))) == 25 and all(sum(d.values()) <= 12 for d in designs)
    assert len(calls) < 20_000


@pytest.mark.slow
def test_a_report_draws_the_best_structure(search, cli):
    search(compute_size, NETWORK, output="out", **SMALL_SEARCH)
    assert cli("report", "out").returncode == 0
    assert list(Path("out/report/figures").glob("best*.png"))
