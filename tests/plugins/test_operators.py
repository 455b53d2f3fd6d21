import numpy as np
import pytest

from evoarch import Float, Int
from evoarch.spaces import DeclaredSpace
from evoarch_algorithms import Bitwise, OneBit, OnePoint, Tournament, Uniform

ROWS = 200_000


def apply_operator(operator, space, *parents):
    operator.setup(space)
    return operator(*parents, np.random.default_rng(0))


def test_bitwise_changes_each_operation_at_one_sixth_to_any_other(create_toolbox):
    offspring = create_toolbox(algorithm="nas_ea_fa").mutate(np.full((ROWS, 6), 2))
    for gene in offspring.T:
        assert np.bincount(gene) / ROWS == pytest.approx(
            [1 / 24, 1 / 24, 5 / 6, 1 / 24, 1 / 24], abs=0.003
        )
    assert (offspring == 2).all(axis=1).mean() == pytest.approx((5 / 6) ** 6, abs=0.004)


def test_one_bit_changes_exactly_one_gene_of_any_kind():
    space = DeclaredSpace({"a": ["x", "y", "z"], "b": Int(0, 9), "c": Float(0, 1)})
    parents = np.tile([[1, 0, 0.5], [2, 9, 0.5]], (5000, 1))
    changed = apply_operator(OneBit(), space, parents) != parents
    assert (changed.sum(axis=1) == 1).all()
    assert changed.mean(axis=0) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_numbers_move_to_nearby_values():
    steps = np.abs(
        apply_operator(Bitwise(rate=1), DeclaredSpace({"a": Int(0, 100)}), np.full((5000, 1), 50))
        - 50
    )
    assert steps.min() == 1 and np.median(steps) < 10 and steps.max() == 50


def test_crossovers_swap_genes_with_the_stated_probabilities():
    space, zeros = DeclaredSpace(dict.fromkeys("abcde", bool)), np.zeros((ROWS, 5), int)
    first_children, second_children = apply_operator(Uniform(rate=0.3), space, zeros, 1 - zeros)
    assert (first_children + second_children == 1).all()
    assert first_children.mean(axis=0) == pytest.approx([0.3] * 5, abs=0.005)
    first_children, second_children = apply_operator(OnePoint(), space, zeros, 1 - zeros)
    assert (np.diff(first_children) >= 0).all() and (first_children + second_children == 1).all()
    assert np.bincount(first_children.sum(axis=1), minlength=6) / ROWS == pytest.approx(
        [0, *[0.25] * 4, 0], abs=0.005
    )


@pytest.mark.parametrize(("size", "draws"), [(4, 1), (10, 2), (14, 2), (15, 3), (100, 20)])
def test_a_tournament_has_a_fifth_of_the_population_and_ties_go_to_the_earlier(size, draws):
    expected = np.diff((np.arange(size + 1) / size) ** draws)
    fitness = np.array([np.arange(size), np.zeros(size)], dtype=float)
    rising, tied = Tournament()(fitness, ROWS, np.random.default_rng(0))
    assert np.bincount(rising, minlength=size) / ROWS == pytest.approx(expected, abs=0.004)
    assert np.bincount(tied, minlength=size) / ROWS == pytest.approx(expected[::-1], abs=0.004)
