from dataclasses import dataclass

import numpy as np
import pytest

import evoarch

ONEMAX = {"name": "onemax", "n": 40}


def test_operator_learns_the_fitness_of_each_offspring(search):
    learned_rows = []

    @dataclass
    class Flip(evoarch.Mutation):
        def __call__(self, genotypes, rng):
            return genotypes ^ (rng.random(genotypes.shape) < 0.1)

        def learn(self, parents, offspring, before, after):
            learned_rows.extend(zip(parents.sum(1), offspring.sum(1), before, after, strict=True))

    settings = {"algorithm": "regularized_evolution", "budget": {"evaluations": 60}}
    search(problem=ONEMAX, mutation=Flip, **settings)
    assert len(learned_rows) == 50 and all(row[:2] == row[2:] for row in learned_rows)


def test_the_history_holds_the_lineage_and_a_self_adjusting_rate(search):
    history = search(problem=ONEMAX, mutation="self_adjusting", history="all", lineage=True).history
    assert history["generation"].to_list() == list(range(len(history)))
    (parent, best), rate = history.select("genotype", "objective").row(0), 1 / 40
    for row in history[1:].iter_rows(named=True):
        assert (row["parent"], row["mutation_rate"]) == (parent, pytest.approx(rate))
        if success := row["objective"] >= best:
            parent, best = row["genotype"], row["objective"]
        rate = np.clip(rate * 1.05 ** (np.e - 1 if success else -1), 1 / 40**2, 0.5)


@pytest.mark.parametrize(
    ("algorithm", "kind", "unguided", "guided"),
    [
        ("regularized_evolution", "mutation", "bitwise", "guided_bitwise"),
        ("mu_plus_lambda", "crossover", "uniform", "guided_uniform"),
    ],
)
def test_guidance_by_an_exact_model_improves_the_result(search, algorithm, kind, unguided, guided):
    @dataclass
    class BitCountSurrogate(evoarch.Surrogate):
        def fit(self, features, targets):
            assert (features.sum(axis=1) == targets).all()

        def predict(self, features):
            return features.sum(axis=1)

    settings = {"problem": ONEMAX, "algorithm": algorithm, "repeats": 20}
    settings["budget"] = {"evaluations": 80}
    unguided_scores = search(**settings, **{kind: unguided}).runs["objective"]
    guided_scores = search(**settings, **{kind: guided}, surrogate=BitCountSurrogate).runs[
        "objective"
    ]
    assert guided_scores.mean() > unguided_scores.mean() + 3 * unguided_scores.std() / 20**0.5
