import itertools
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import evoarch
from evoarch.config.settings import resolve_job
from evoarch_uniform import (
    Global,
    Local,
    Moves,
    Network,
    Uniform,
    compute_task_labels,
    expected_runtime,
)
from evoarch_uniform.bounds import get_applicable_bounds

RNG = np.random.default_rng(0)
LOCAL = [
    (24.77, 11.0),
    (35.93, 13.6),
    (46.92, 16.0),
    (57.86, 18.3),
    (111.97, 28.9),
    (165.51, 39.0),
    (219.11, 48.9),
    (272.39, 58.7),
]
GLOBAL = [
    (20.34, 9.4),
    (29.52, 11.7),
    (38.39, 13.8),
    (47.14, 15.7),
    (89.89, 24.5),
    (131.89, 32.6),
    (173.78, 40.6),
    (215.47, 48.3),
]


def evaluate_triples(n, triples):
    return Uniform(n=n).evaluate(np.array(triples), RNG)


def is_within_four_standard_errors(sample, mean, deviation=0.0, runs=400_000):
    return abs(sample.mean() - mean) < 4 * math.sqrt(
        sample.var() / len(sample) + deviation**2 / runs
    )


def test_matches_the_example_in_the_paper():
    assert evaluate_triples(16, [(1, 1, 1)]).values["accuracy"][0] == pytest.approx(
        0.6186, abs=5e-5
    )
    assert ("B", 3) in Network(16, (1, 1, 1)).blocks
    assert Network(16, (1, 1, 1))(np.array([0.5, 0.6]))


def test_classifier_accuracy_matches_the_formula():
    # An even grid in angle and in squared radius has equal areas, and far less error than a sample.
    radius, angle = np.meshgrid(
        np.sqrt((np.arange(400) + 0.5) / 400), (np.arange(320) + 0.5) / 320 * 2 * np.pi
    )
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    triples = list(itertools.product((0, 3, 4, 5, 7), (0, 1, 2, 3, 5), (0, 1, 2, 3, 5)))
    labels = compute_task_labels(8, points)
    measured = [(Network(8, triple)(points) == labels).mean() for triple in triples]
    assert measured == pytest.approx(evaluate_triples(8, triples).values["accuracy"], abs=5e-4)


@pytest.mark.parametrize("n", [8, 12, 28])
def test_the_optimality_conditions_and_the_order_of_levels(n):
    triples = np.array(list(itertools.product(range(n), repeat=3)))
    (a, b, c), result = triples.T, evaluate_triples(n, triples)
    conditions = (a >= n / 2 + np.maximum(0, n / 4 - b)) & (b + c >= n / 2) & (c >= n / 4)
    accuracy = result.values["accuracy"]
    assert np.array_equal(conditions, accuracy == 1) and np.array_equal(conditions, result.optimal)
    assert np.array_equal(*(np.unique(x, return_inverse=True)[1] for x in (accuracy, result.exact)))


def test_a_million_sectors_are_still_exact(search):
    quarter = 250_000
    result = evaluate_triples(
        10**6, [(2 * quarter - missing, quarter, quarter) for missing in (2, 1, 0)]
    )
    assert np.diff(result.exact).tolist() == [1, 1]
    assert (
        result.optimal.tolist() == (result.values["accuracy"] == 1).tolist() == [False, False, True]
    )

    class NearOptimum(Uniform):
        def __post_init__(self):
            super().__post_init__()
            self.space.sample = lambda count, rng: np.tile(
                [2 * quarter - 30, quarter, quarter], (count, 1)
            )

    run = search(problem=NearOptimum(n=10**6), budget={"target": 1}).runs.row(0, named=True)
    assert (run["stop_reason"], run["objective"], run["phase1"]) == ("optimum", 1, 0)
    assert run["generations"] >= 30


def compute_move_distribution(triple):
    """Return the probability of each offspring of one move, as the paper defines it."""
    probabilities = Counter()
    for action, kind, other in itertools.product(("add", "remove", "modify"), range(3), (1, 2)):
        child = list(triple)
        if action == "add":
            child[kind] += 1
        elif child[kind]:
            child[kind] -= 1
            child[(kind + other) % 3] += action == "modify"
        probabilities[tuple(child)] += 1 / 18
    return probabilities


@pytest.mark.parametrize("parent", [(5, 5, 5), (0, 2, 0), (0, 0, 0)])
@pytest.mark.parametrize("mean", [None, 0.5])
def test_each_move_has_its_probability(parent, mean):
    expected, reached = Counter(), Counter({parent: 1.0})
    for further in range(7 if mean else 1):
        before, reached = reached, Counter()
        for triple, probability in before.items():
            reached.update(
                {child: probability * p for child, p in compute_move_distribution(triple).items()}
            )
        weight = math.exp(-mean) * mean**further / math.factorial(further) if mean else 1
        expected.update({triple: weight * probability for triple, probability in reached.items()})
    offspring = (Global(mean=mean) if mean else Local())(
        np.tile(parent, (200_000, 1)), np.random.default_rng(0)
    )
    found = Counter(map(tuple, offspring.tolist()))
    assert (
        max(abs(found[triple] / 200_000 - expected[triple]) for triple in {*found, *expected})
        < 0.004
    )


@pytest.mark.parametrize(("mutation", "references"), [("local", LOCAL), ("global", GLOBAL)])
def test_mean_runtimes_match_the_reference(search, mutation, references):
    for n, reference in zip((8, 12, 16, 20, 40, 60, 80, 100), references, strict=True):
        runs = search(problem={"name": "uniform", "n": n}, mutation=mutation, repeats=10_000).runs
        assert is_within_four_standard_errors(runs["generations"], *reference)
        assert (runs["evaluations"] == runs["generations"] + 1).all()
        assert evaluate_triples(n, runs.select("nA", "nB", "nC").to_numpy()).optimal.all()


def test_phase_lengths_match_the_history(search):
    result = search(problem="uniform", repeats=20, history="all")
    for run in result.runs.to_dicts():
        triples = [
            tuple(map(int, text.split()))
            for text in result.history.filter(run=run["run"])["genotype"]
        ]
        first = next(index for index, (_, b, c) in enumerate(triples) if b + c >= 8)
        assert (run["phase1"], run["phase2"]) == (first, len(triples) - 1 - first)


@pytest.mark.parametrize(
    ("n", "digits"),
    [
        (8, "24.7716"),
        (12, "35.9279"),
        (16, "46.9424"),
        (20, "57.873"),
        (40, "111.927"),
        (100, "272.324"),
    ],
)
def test_exact_local_runtimes(n, digits):
    exact = expected_runtime(n)
    assert f"{exact.generations:.{len(digits.partition('.')[2])}f}" == digits and exact.error < 1e-5


def test_the_exact_global_runtime_agrees_with_a_dense_solution():
    states = list(itertools.product(range(15), range(12), range(12)))
    state_indices = {state: index for index, state in enumerate(states)}
    move = np.zeros((len(states),) * 2)
    for state in states:
        for child, probability in compute_move_distribution(state).items():
            move[
                state_indices[state], state_indices[tuple(np.minimum(child, states[-1]).tolist())]
            ] += probability
    from scipy import sparse

    offspring, power, step = np.zeros_like(move), move, sparse.csr_array(move)
    for further in range(14):
        offspring, power = offspring + math.exp(-1) / math.factorial(further) * power, step @ power
    result = evaluate_triples(8, states)
    accepted = offspring * (result.exact >= result.exact[:, None])
    system = (np.diag(accepted.sum(axis=1)) - accepted)[~result.optimal][:, ~result.optimal]
    times = np.linalg.solve(system, np.ones(len(system)))
    expected = times[np.array(states)[~result.optimal].max(axis=1) <= 2].sum() / 27
    exact = expected_runtime(8, Global())
    assert exact.generations == pytest.approx(expected, abs=1e-5) and round(expected, 4) == 20.3374


@dataclass
class AddOnly(evoarch.Mutation):
    def __call__(self, genotypes, rng):
        return genotypes + np.eye(3, dtype=int)[rng.integers(3, size=len(genotypes))]

    def moves(self):
        return Moves(np.eye(3, dtype=int), np.full(3, 1 / 3), np.array([0.0, 1.0]))


@pytest.mark.parametrize(
    ("mutation", "s", "strict"),
    [(Global(mean=2), 7, False), (Global(), 0, True), (AddOnly(), 1, False), (Local(), 9, False)],
)
def test_the_chain_follows_the_settings(search, mutation, s, strict):
    runs = search(
        problem=Uniform(n=12, s=s), mutation=mutation, algorithm={"strict": strict}, repeats=10_000
    ).runs
    assert is_within_four_standard_errors(
        runs["generations"], expected_runtime(12, mutation, s, strict).generations
    )


@pytest.mark.parametrize("counts", [[0, 1], [0, 0.5, 0.5]])
def test_an_unreachable_optimum_has_infinite_runtime(counts):
    class OnlyB:
        def moves(self):
            return Moves(np.array([[0, 1, 0], [0, -1, 0]]), np.full(2, 0.5), np.array(counts))

    assert expected_runtime(8, OnlyB()).generations == math.inf


@pytest.mark.parametrize(("n", "mutation"), [(224, Local()), (44, Global()), (10**8, Local())])
def test_a_large_chain_is_rejected(n, mutation):
    with pytest.raises(evoarch.UserError, match="too large"):
        expected_runtime(n, mutation)


def test_bounds_apply_only_under_the_theorem_conditions():
    def get_bounds(**settings):
        return get_applicable_bounds(resolve_job({"problem": "uniform", **settings}).identity)

    assert get_bounds() == (12, 252, 36, 108)
    assert get_bounds(mutation="global") == (
        3.2,
        240,
        48,
        192,
    )
    for key, value in {
        "problem.s": 3,
        "problem.samples": 9,
        "algorithm.strict": True,
        "mutation": "one_bit",
        "algorithm": "mu_plus_lambda",
    }.items():
        assert get_bounds(**{key: value}) is None
    assert get_bounds(mutation={"name": "global", "mean": 2}) is None


def test_noise_is_that_of_a_sample_of_points_and_the_true_optimum_ends_a_run(search):
    noisy = Uniform(samples=50).evaluate(np.ones((50_000, 3), int), RNG).values["accuracy"]
    assert (noisy.mean(), noisy.var()) == pytest.approx((0.6186, 0.6186 * 0.3814 / 50), rel=0.03)
    runs = search(
        problem=Uniform(n=8, samples=30),
        algorithm={"strict": True, "reevaluate": True},
        repeats=300,
    ).runs
    solved = runs.filter(stop_reason="optimum")
    assert evaluate_triples(8, solved.select("nA", "nB", "nC").to_numpy()).optimal.all()
    assert 0 < solved["ranked_best"].mean() < 1
    assert (solved["evaluations"] == 2 * solved["generations"] + 1).all()


@pytest.mark.slow
def test_unfinished_runs_give_a_success_rate_and_a_lower_bound(cli):
    shown = cli("problem=uniform", "budget.generations=40", "repeats=200", "output=o").stdout
    runs = evoarch.load("o")
    solved, mean = len(runs.filter(stop_reason="optimum")), runs["generations"].mean()
    assert 0 < solved < 200 and f"≥ {mean:.2f} (success rate {solved}/200)" in shown
    assert f"{solved}/200  ≥ {mean:.2f}" in cli("report", "o").stdout
    cli("problem=uniform", "mutation=bitwise", "mutation.rate=0", "output=never")
    assert evoarch.load("never").select("generations", "stop_reason").row(0) == (
        1600,
        "generations",
    )


@pytest.mark.slow
def test_the_report_draws_the_runtime(cli):
    done = cli("-m", "experiment=uniform_runtime", "problem.n=8,12", "repeats=300", "output=o")
    assert "35.9279" in done.stdout and "9 to 189" in done.stdout and "Partial" not in done.stderr
    assert {"uniform_runtime", "uniform_network"} < {
        path.stem for path in Path("o/report/figures").iterdir()
    }


@pytest.mark.parametrize(
    ("n", "advice"), [(10, "Try 8 or 12."), (30, "Try 28 or 32."), (4, "Try 8."), (-3, "Try 8.")]
)
def test_an_invalid_size_error_names_the_nearest_sizes(get_cli_error, n, advice):
    assert advice in get_cli_error("problem=uniform", f"problem.n={n}")
