import math
from pathlib import Path

import numpy as np
import pytest

from evoarch import Bool, Choice, Float, Int, Ordered, UserError
from evoarch.config.registry import get_registry
from evoarch.spaces import DeclaredSpace, read_space

YAML_DECLARATION = """
depth: [3, 1, 2]
activation: [relu, no, null]
size: {ordered: [small, medium, large]}
residual: bool
width: {int: [16, 64], step: 16}
batch: {int: [1, 1024], log: true}
rate: {float: [1e-5, 1E-1], log: true}
dropout: {float: [0, 0.3], step: 0.1}
momentum: {float: [0, 1], when: {optimizer: sgd}}
optimizer: {choice: [sgd, adam]}
"""
PYTHON_DECLARATION = {
    "depth": Ordered([1, 2, 3]),
    "activation": ["relu", "no", None],
    "size": Ordered(["small", "medium", "large"]),
    "residual": Bool(),
    "width": range(16, 65, 16),
    "batch": Int(1, 1024, log=True),
    "rate": Float(1e-5, 0.1, log=True),
    "dropout": Float(0, 0.3, step=0.1),
    "momentum": Float(0, 1, when={"optimizer": "sgd"}),
    "optimizer": Choice(["sgd", "adam"]),
}


def load_yaml_space(text, encoding="utf-8"):
    Path("space.yaml").write_text(text, encoding)
    return DeclaredSpace(read_space(Path("space.yaml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_and_python_declare_the_same_space(encoding):
    assert repr(load_yaml_space(YAML_DECLARATION.replace("\n", "\r\n"), encoding)) == repr(
        DeclaredSpace(PYTHON_DECLARATION)
    )


def test_samples_cover_each_domain_on_its_scale():
    space = DeclaredSpace(PYTHON_DECLARATION)
    genotypes = space.sample(4000, np.random.default_rng(0))
    designs = space.designs(genotypes)
    values = {
        name: [design[name] for design in designs if name in design] for name in PYTHON_DECLARATION
    }
    assert set(values["dropout"]) == {0, 0.1, 0.2, 0.3}
    assert set(values["width"]) == {16, 32, 48, 64}
    assert {type(value) for value in values["batch"] + values["width"]} == {int}
    assert np.mean(np.array(values["rate"]) < 1e-3) == pytest.approx(0.5, abs=0.03)
    assert values["batch"].count(1) / 4000 == pytest.approx(math.log(3) / math.log(2049), abs=0.02)
    assert all(("momentum" in design) == (design["optimizer"] == "sgd") for design in designs)
    assert space.designs(space.parse(space.text(genotypes))) == designs


def test_inactive_genes_and_invalid_designs_add_no_architectures():
    declaration = {
        "c": Int(1, 3, log=True, when={"b": [2, 3]}),
        "a": bool,
        "b": Int(1, 3, when={"a": True}),
    }
    space = DeclaredSpace(declaration, valid=lambda design: design.get("c") != 3)
    expected = [
        {"a": False},
        {"a": True, "b": 1},
        *({"a": True, "b": b, "c": c} for b in (2, 3) for c in (1, 2)),
    ]
    assert {frozenset(d.items()) for d in space.designs(space.architectures)} == {
        frozenset(d.items()) for d in expected
    }
    genotypes = space.sample(500, np.random.default_rng(0))
    distinct_count = len(set(space.text(genotypes)))
    assert (
        len(set(space.keys(genotypes)))
        == len(np.unique(space.encode(genotypes), axis=0))
        == distinct_count
        == 8
    )


@pytest.mark.parametrize(
    "algorithm", sorted(get_registry().entries["algorithm"].keys() - {"population_based_training"})
)
def test_every_algorithm_runs_on_every_kind_of_gene(search, algorithm):
    def compute_objective(design):
        assert design["depth"] * design["width"] <= 96
        return design["rate"]

    def is_valid(design):
        return design["depth"] * design["width"] <= 96

    result = search(
        compute_objective,
        PYTHON_DECLARATION,
        valid=is_valid,
        direction="minimize",
        algorithm=algorithm,
        budget={"evaluations": 23},
    )
    assert result.history["objective"].count() == result.history["genotype"].n_unique() == 23
    assert result.objective == result.best["rate"] == result.history["objective"].min()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: []", "'a'.*not empty"),
        ("a: [1, 1]", "'a'.*twice"),
        ("a: uniform(0, 1)", "'a'.*none of these forms"),
        ("a: {int: [5, 1]}", "'a'.*reversed"),
        ("a: {int: [0.5, 2]}", "'a'.*whole number"),
        ("a: {float: [0, 1], log: true}", "'a'.*above 0"),
        ("a: {float: [0, 1], stepp: 1}", "'a'.*Did you mean 'step'"),
        ("a: {float: [0, 1], when: {bb: 1}}\nb: [1]", "'a'.*Did you mean 'b'"),
        ("a: {float: [0, 1], when: {b: 2}}\nb: [1]", "'a'.*2 is not a value of the gene 'b'"),
        ("a: {choice: [1], when: {b: 1}}\nb: {choice: [1], when: {a: 1}}", "depend on each other"),
        ("a: [1]\na: [2]", "line 2 repeats 'a'"),
        ("a: [0,1, 0,5]", "decimal commas"),
        ("a:\n  - 0,1\n  - 0,5", "decimal points"),
        ("a: [1; 2; 3]", "commas between values"),
        ("a: [1, 2", "cannot be read"),
        ("", "empty"),
        ("- a", "maps 1 to"),
        ("a: &x [*x]", "nested"),
        ("a: " + "[" * 40 + "]" * 40, "nested"),
        (
            "a0: &a0 [1, 2]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 20}]\n" for n in range(6)),
            "more than 200,000",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_space_is_rejected_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        load_yaml_space(text)
