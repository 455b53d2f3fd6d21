import itertools

import numpy as np
import pytest

from evoarch.config.settings import resolve_job

N = 6
FITNESS = {
    "onemax": sum,
    "leading_ones": lambda bits: [*bits, 0].index(0),
    "jump": lambda bits: N - sum(bits) if sum(bits) == N - 1 else 2 + sum(bits),
}


def solve_full_chain(fitness, flip_distribution):
    """The expected generations, from the chain over all bit strings."""
    states = np.array(list(itertools.product((0, 1), repeat=N)))
    values = np.array([fitness(state) for state in states.tolist()])
    distances = (states[:, None] != states).sum(axis=2)
    moves = (flip_distribution / np.bincount(distances[0]))[distances] * (values >= values[:, None])
    moves += np.diag(1 - moves.sum(axis=1))
    return np.linalg.solve(np.eye(2**N - 1) - moves[:-1, :-1], np.ones(2**N - 1)).sum() / 2**N


@pytest.mark.parametrize("mutation", ["bitwise", "heavy_tailed"])
@pytest.mark.parametrize("name", FITNESS)
def test_runtimes_match_the_full_markov_chain(search, name, mutation):
    settings = {"problem": {"name": name, "n": N}, "mutation": mutation}
    job = resolve_job(settings)
    expected = solve_full_chain(
        FITNESS[name], flip_distribution := job.parts["mutation"].value.get_flip_distribution(N)
    )
    assert job.problem.compute_expected_runtime(flip_distribution) == pytest.approx(expected)
    generations = search(**settings, repeats=1000).runs["generations"]
    assert abs(generations.mean() - expected) < 4 * generations.std() / 1000**0.5


def test_leading_ones_has_the_runtime_of_boettcher_doerr_and_neumann():
    job = resolve_job({"problem": "leading_ones"})
    exact = job.problem.compute_expected_runtime(
        job.parts["mutation"].value.get_flip_distribution(100)
    )
    assert exact == pytest.approx(100**2 / 2 * (0.99**-99 - 0.99))
