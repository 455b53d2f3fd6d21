import threading
from dataclasses import dataclass

import numpy as np
import pytest

import evoarch
from evoarch import testing
from evoarch.config.registry import BUILT_IN, KINDS, get_registry
from evoarch.testing.cases import Case, GeneSumProblem

REQUIRED_SETTINGS = {
    "table": {
        "problem": {
            "name": "table",
            "path": "t.csv",
            "genes": ["a", "b"],
            "objective": "y",
            "direction": "minimize",
        }
    },
    "function": {
        "problem": {
            "name": "function",
            "objective": len,
            "space": {"x": {"float": [0, 1]}},
            "direction": "maximize",
        }
    },
    "command": {
        "problem": {
            "name": "command",
            "command": "echo {x}",
            "space": {"x": {"float": [0, 1]}},
            "direction": "maximize",
        }
    },
    "paths": {"problem": "nasbench201"},
    "surrogate_ranking": {"problem": "nasbench201", "study.sizes": [5, 10], "study.held_out": 50},
}
TESTED_WITH_TORCH = ("subnetwork", "size_transfer")  # in tests/plugins/subnetwork
BUILT_INS = [
    (kind, name)
    for kind in KINDS
    for name, entry in get_registry().entries[kind].items()
    if entry.package == BUILT_IN and name not in (*TESTED_WITH_TORCH, "population_based_training")
]


@pytest.mark.parametrize(("kind", "name"), BUILT_INS)
def test_every_built_in_satisfies_its_contracts(kind, name, request, tmp_path):
    if name == "nasbench101":
        request.getfixturevalue("full_data")
    (tmp_path / "t.csv").write_text("a,b,y\n1,x,0.5\n2,y,0.7\n2,y,0.8\n4,x,0.1\n")
    for contract in testing.CONTRACTS[kind]:
        contract(Case(kind, name, REQUIRED_SETTINGS.get(name, {})))


def create_unseeded_rng():
    return np.random.default_rng()


def create_broken_class(base, **methods):
    return dataclass(type("Broken", (base,), methods))


def overwrite_array(array):
    array[:] = 0
    return array.copy()


def create_mutation(call, **methods):
    return create_broken_class(evoarch.Mutation, __call__=call, **methods)


def create_surrogate(fit=lambda s, x, y: None, predict=lambda s, x: x @ np.arange(8.0), **methods):
    return create_broken_class(evoarch.Surrogate, fit=fit, predict=predict, **methods)


def create_problem(values, **methods):
    return create_broken_class(
        GeneSumProblem, evaluate=lambda s, g, rng: evoarch.Evaluation(values(g)), **methods
    )


def create_algorithm(ask, **methods):
    return create_broken_class(evoarch.Algorithm, ask=ask, tell=lambda *_: None, **methods)


def attach_lock(self):
    self.lock = threading.Lock()


def ask_once(self, lanes):
    asked, self.asked = hasattr(self, "asked"), True
    return None if asked else self.toolbox.sample(1)[None]


def ask_sequentially(self, lanes):
    waiting, self.waiting = getattr(self, "waiting", False), True
    return None if waiting else self.toolbox.sample(1)[None]


class LossyParserSpace(evoarch.Space):
    def parse(self, texts):
        return super().parse(texts) * 0


BROKEN_COMPONENTS = {
    "modifies its input": [
        create_mutation(lambda s, g, rng: overwrite_array(g)),
        create_broken_class(
            evoarch.Crossover, __call__=lambda s, a, b, rng: (a.copy(), overwrite_array(b))
        ),
        create_broken_class(
            evoarch.Selection, __call__=lambda s, f, n, rng: overwrite_array(f)[:, :n].astype(int)
        ),
        create_surrogate(fit=lambda s, x, y: overwrite_array(y)),
        create_problem(lambda g: {"score": overwrite_array(g)[:, 0]}),
    ],
    "gives a different result for the same": [
        create_mutation(lambda s, g, rng: s.space.sample(len(g), create_unseeded_rng())),
        create_surrogate(predict=lambda s, x: create_unseeded_rng().random(len(x))),
        create_problem(lambda g: {"score": create_unseeded_rng().random(len(g))}),
        create_broken_class(
            evoarch.Study, measure=lambda s, p, t: {"x": create_unseeded_rng().random(3)}
        ),
    ],
    "asks for different genotypes": [
        create_algorithm(lambda s, lanes: s.toolbox.space.sample(1, create_unseeded_rng())[None])
    ],
    "cannot pickle": [create_mutation(lambda s, g, rng: g.copy(), __post_init__=attach_lock)],
    "values that a gene cannot hold": [create_mutation(lambda s, g, rng: g + 1)],
    "one offspring per row": [create_mutation(lambda s, g, rng: g[:1].copy())],
    "returns its input": [create_mutation(lambda s, g, rng: g)],
    "index outside the population": [
        create_broken_class(
            evoarch.Selection, __call__=lambda s, f, n, rng: np.full((len(f), n), 10)
        )
    ],
    "does not learn": [create_surrogate(predict=lambda s, x: np.zeros(len(x)))],
    "deviation that is negative": [
        create_surrogate(uncertain=True, predict_with_deviation=lambda s, x: (x[:, 0], x[:, 0] - 1))
    ],
    "one value per genotype": [create_problem(lambda g: {"score": np.zeros(1)})],
    "does not measure its objective": [create_problem(lambda g: {"other": np.zeros(len(g))})],
    "cannot parse the text": [
        create_broken_class(GeneSumProblem, space=LossyParserSpace([evoarch.Gene("a", 9)]))
    ],
    "outside the space": [create_algorithm(lambda s, lanes: s.toolbox.sample(1)[None] - 9)],
    "stops although budget": [create_algorithm(ask_once)],
    "while results are pending": [
        create_broken_class(
            evoarch.Algorithm,
            ask=ask_sequentially,
            tell=lambda s, *_: setattr(s, "waiting", False),
            asynchronous=True,
        )
    ],
}


@pytest.mark.parametrize(
    ("components", "message"),
    [
        (
            {"mutation": create_mutation(lambda s, g, rng: g - 1)},
            "Broken set the gene edge_.* to -1",
        ),
        ({"mutation": create_mutation(lambda s, g, rng: g * 1.0)}, "like its parents': int"),
        ({"mutation": create_mutation(lambda s, g, rng: g[0])}, "of the shape"),
        ({"mutation": create_mutation(lambda s, g, rng: g.tolist())}, "must return an array"),
        (
            {
                "crossover": create_broken_class(
                    evoarch.Crossover, __call__=lambda s, a, b, r: (a, b + 1)
                )
            },
            "to 5",
        ),
    ],
)
def test_a_search_names_an_operator_that_leaves_the_space(search, components, message):
    with pytest.raises(evoarch.UserError, match=message):
        search(algorithm="nsga2", **components)


@pytest.mark.parametrize(
    ("message", "component"),
    [
        (message, component)
        for message, components in BROKEN_COMPONENTS.items()
        for component in components
    ],
)
def test_each_contract_fails_on_a_component_that_violates_it(message, component):
    with pytest.raises(AssertionError, match=message):
        testing.check(component)
