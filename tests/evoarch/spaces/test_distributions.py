"""SciPy's and Optuna's distributions, constants and wide integer ranges in a declared space."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import evoarch
from evoarch import Float, Int, Repeat, UserError
from evoarch.spaces import DeclaredSpace, Fitter

CONTINUOUS = {
    "loguniform": stats.loguniform(1e-2, 1e2),
    "shifted loguniform": stats.loguniform(1e-2, 1e2, loc=3),
    "uniform": stats.uniform(2, 4),
    "norm": stats.norm(0, 2),
    "unfrozen": stats.expon,
    "lognorm": stats.lognorm(3, scale=1e-3),
    "beta": stats.beta(0.5, 3),
    "cauchy": stats.cauchy(),
    "histogram": stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3])),
    "Normal": stats.Normal(mu=1, sigma=2),
}
DISCRETE = {
    "randint": stats.randint(-2, 5),
    "poisson": stats.poisson(3, loc=1),
    "bernoulli": stats.bernoulli(0.2),
    "geom": stats.geom(0.3),
    "wide geom": stats.geom(1e-7),
    "dlaplace": stats.dlaplace(0.5),
    "heavy tail": stats.zipf(2),
    "table": stats.rv_discrete(values=([1, 2.5, 8], [0.7, 0.1, 0.2])),
}
SETTINGS = {"direction": "minimize", "budget": {"evaluations": 12}}


def sample_values(declaration, count=400):
    space = DeclaredSpace({"x": declaration})
    return [design["x"] for design in space.designs(space.sample(count, np.random.default_rng(0)))]


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_samples_follow_the_scipy_distribution(name):
    distribution = (CONTINUOUS | DISCRETE)[name]
    values = np.sort(sample_values(distribution))
    probes = values[10:-10:20]
    frequencies = np.searchsorted(values, probes, side="right") / len(values)
    assert frequencies == pytest.approx(distribution.cdf(probes), abs=0.07)
    assert (values.dtype.kind == "i") == (name in DISCRETE and name != "table")


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_extreme_and_random_codes_survive_storage(name):
    distribution = (CONTINUOUS | DISCRETE)[name]
    space = DeclaredSpace({"x": distribution})
    extremes = np.array([[0], [1 if space.continuous[0] else space.sizes[0] - 1]], space.dtype)
    genotypes = np.vstack([extremes, space.sample(20, np.random.default_rng(1))])
    texts = space.text(genotypes)
    values = [json.loads(text)["x"] for text in texts]
    low, high = distribution.support()
    assert all(low <= value <= high and np.isfinite(value) for value in values)
    restored = pickle.loads(pickle.dumps(space)).designs(space.parse(texts))
    assert [design["x"] for design in restored] == pytest.approx(values, rel=1e-9)
    assert len(set(space.keys(genotypes))) == len(set(texts))


def test_normal_keeps_its_parameters_in_a_search(search):
    result = search(lambda design: design["x"], {"x": stats.Normal(mu=50, sigma=1)}, **SETTINGS)
    assert 45 < result.best["x"] < 50


def test_distribution_whose_extreme_quantiles_fail_is_usable():
    space = DeclaredSpace({"x": stats.norminvgauss(1.25, 0.5)})
    lowest, highest = space.designs(np.array([[0.0], [1.0]]))
    assert lowest["x"] < -2 and 4 < highest["x"] < np.inf


def test_scipy_uniform_never_yields_its_bounds():
    space = DeclaredSpace({"C": stats.uniform(0, 4)})
    assert all(0 < design["C"] < 4 for design in space.designs(np.array([[0.0], [1.0]])))


def test_distributions_work_in_lists_repeats_and_conditions():
    space = DeclaredSpace(
        {
            "pair": [stats.norm(), stats.poisson(2)],
            "blocks": Repeat(stats.binom(3, 0.5), 1, 2),
            "count": stats.poisson(2),
            "extra": Float(0, 1, when=[{"count": [0, 1]}, {"count": "> 3"}]),
        }
    )
    for design in space.designs(space.sample(100, np.random.default_rng(0))):
        assert list(map(type, design["pair"])) == [float, int]
        assert set(design["blocks"]) <= {0, 1, 2, 3}
        assert ("extra" in design) == (design["count"] not in (2, 3))


def test_finite_distribution_is_exhausted_without_duplicates(search):
    result = search(lambda design: design["x"], {"x": stats.binom(4, 0.5)}, **SETTINGS)
    assert sorted(result.trials["x"]) == [0, 1, 2, 3, 4]


def test_fitter_moves_an_outside_value_into_the_distribution():
    fitter = Fitter(DeclaredSpace({"x": stats.poisson(3)}))
    assert fitter({"x": 4}) == ({"x": 4}, "")
    assert fitter({"x": -2.5}) == ({"x": 0}, "with another x")


def test_search_resumes_unless_a_distribution_changes(search):
    def train_model(design):
        return design["x"] ** 2 + design["n"]

    def run_search(distribution, evaluations):
        space = {"x": distribution, "n": stats.poisson(3)}
        budget = {"evaluations": evaluations}
        return search(train_model, space, direction="minimize", budget=budget, output="out")

    first = run_search(stats.norm(0, 2), 4)
    (same := stats.norm(loc=0.0, scale=2.0)).rvs(5)  # advances its random state
    assert run_search(same, 6).history["genotype"][:4].equals(first.history["genotype"])
    with pytest.raises(UserError, match=r"space|gene x"):
        run_search(stats.norm(0, 2.01), 8)


def test_optuna_distributions_equal_the_native_forms(needs):
    distributions = needs("optuna").distributions
    converted = {
        "a": distributions.FloatDistribution(1e-3, 1, log=True),
        "b": distributions.FloatDistribution(0, 1, step=0.25),
        "c": distributions.IntDistribution(1, 64, log=True),
        "d": distributions.IntDistribution(8, 64, step=8),
        "e": distributions.CategoricalDistribution(["relu", None]),
    }
    native = {
        "a": Float(1e-3, 1, log=True),
        "b": Float(0, 1, step=0.25),
        "c": Int(1, 64, log=True),
        "d": Int(8, 64, step=8),
        "e": ["relu", None],
    }
    assert repr(DeclaredSpace(converted)) == repr(DeclaredSpace(native))


def test_native_space_imports_neither_library():
    program = (
        "import sys; from evoarch.spaces import DeclaredSpace; DeclaredSpace({'a': [1], 'b': 3});"
        "assert not {'optuna', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_constants_reach_every_design_and_may_be_omitted_from_first(search):
    constants = {"epochs": 3, "name": "run 1", "seed": None, "on": True, "loss": np.mean}
    constants |= {"group": {"rate": 0.5, "step": 10}, "model": stats.rv_discrete}
    designs = []
    space = constants | {"x": Int(0, 99)}
    search(lambda d: designs.append(d) or d["x"], space, first=[{"x": 7}], **SETTINGS)
    assert designs[0]["x"] == 7
    assert all(design == constants | {"x": design["x"]} for design in designs)
    assert len({design["x"] for design in designs}) == 12


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        (Int(0, 2**200), "64-bit"),
        (stats.gamma, r"gamma\(a\)"),
        (stats.norm(0, -1), "invalid parameters"),
        (stats.norm([0, 1]), "multivariate"),
        (stats.dirichlet([1, 1]), "multivariate"),
        *(
            (mistyped_gene, "none of these forms")
            for mistyped_gene in (
                (1, 10),
                {1, 2},
                int,
                Float,
                object(),
                "float",
                "1, 2, 3",
                {"type": "log", "base": 10},
                {"min_value": 0.1, "max_value": 1},
                {"space": "loguniform", "bounds": [0.1, 1]},
                {"_target_": "ray.tune.choice", "categories": [1, 2]},
                {"grid_search": [1, 2]},
                [{"name": "depth", "type": "range", "bounds": [1, 5]}],
                "0,5",
                "1e-4..1",
                "1-10",
                "1 2 3",
                "width:[8, 16]",
                "-relu -gelu",
                "range(1, 5)",
                {"low": 0, "high": 1},
                {"min": 0, "max": 1, "log": True},
                {"type": "categorical", "choices": ["a", "b"]},
                {"float": 0.5},
            )
        ),
    ],
)
def test_invalid_distribution_or_mistyped_gene_is_rejected(declaration, message):
    with pytest.raises(UserError, match=f"'x'.*{message}"):
        DeclaredSpace({"x": declaration})


@pytest.mark.parametrize(
    "gene",
    [
        Int(0, 2**63 - 1),
        Int(-(2**63), 2**63 - 1),
        Int(1, 2**63 - 1, log=True),
        Int(3, 2**62, step=7),
    ],
)
def test_wide_integer_range_is_searched_and_stored_exactly(gene, search):
    space = DeclaredSpace({"x": gene})
    genotypes = np.vstack([[[0], [1]], space.sample(200, np.random.default_rng(0))])
    designs = space.designs(genotypes)
    assert all(type(d["x"]) is int and gene.low <= d["x"] <= gene.high for d in designs)
    assert all((design["x"] - gene.low) % (gene.step or 1) == 0 for design in designs)
    assert space.designs(space.parse(space.text(genotypes))) == designs
    result = search(lambda design: design["x"] / 2**63, {"x": gene}, **SETTINGS)
    assert result.best["x"] == result.trials["x"].min()


@pytest.mark.parametrize(
    ("declaration", "value_count"),
    [
        ([bool] * 6, 64),
        (["bool", "bool"], 4),
        ([bool], 2),
        ([[bool] * 2] * 2, 16),
        ([{"skip": bool, "width": [8, 16, 32]}] * 2, 36),
        ([range(3), bool], 6),
    ],
)
def test_list_of_shorthand_genes_has_a_value_for_each(declaration, value_count):
    space = DeclaredSpace({"x": declaration})
    values = [design["x"] for design in space.designs(space.architectures)]
    assert len(values) == value_count
    assert {len(value) for value in values} == {len(declaration)}


@pytest.mark.parametrize("values", [[bool, int], ["bool", "int8"]])
def test_list_of_types_is_a_choice(values):
    assert evoarch.Optimizer({"x": values}, direction="minimize").ask().design["x"] in values
