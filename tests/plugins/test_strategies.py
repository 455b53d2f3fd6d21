import copy

import numpy as np
import pytest

import evoarch
from evoarch.config.settings import resolve_job
from evoarch_algorithms.nsga2 import select_survivors

LANES = np.arange(2)


def start_algorithm(**algorithm):
    job = resolve_job({"problem": "uniform", "algorithm": algorithm})
    (method := copy.copy(job.method)).start(job.create_toolbox(0), 2)
    return method


def run_generation(method, *fitness):
    """Tell each run its `(label, fitness)` pairs, and return the label of each run's leader."""
    asked = method.ask(LANES)
    labels, values = np.moveaxis(np.array(fitness, dtype=float), 2, 0)
    assert asked.shape[:2] == labels.shape
    method.tell(LANES, labels[:, :, None].repeat(3, axis=2).astype(int), values)
    return method.leaders()[:, 0].tolist()


@pytest.mark.parametrize(("strict", "after_a_tie"), [(False, 2), (True, 1)])
def test_one_plus_one_accepts_ties_unless_strict(strict, after_a_tie):
    method = start_algorithm(strict=strict)
    run_generation(method, [(1, 5)], [(1, 5)])
    assert run_generation(method, [(2, 5)], [(2, 4)]) == [after_a_tie, 1]
    assert run_generation(method, [(3, 4)], [(3, 6)]) == [after_a_tie, 3]


def test_reevaluation_replaces_a_noisy_parent_fitness():
    method = start_algorithm(reevaluate=True)
    run_generation(method, [(1, 9)], [(1, 9)])
    assert run_generation(method, [(1, 2), (2, 3)], [(1, 4), (2, 3)]) == [2, 1]


@pytest.mark.parametrize(("survival", "leaders"), [("plus", [2, 4]), ("comma", [5, 4])])
def test_plus_keeps_parents_and_comma_does_not(survival, leaders):
    method = start_algorithm(name="mu_plus_lambda", parents=2, offspring=3, survival=survival)
    run_generation(method, [(1, 7), (2, 8)], [(1, 7), (2, 8)])
    assert run_generation(method, [(3, 1), (4, 2), (5, 3)], [(3, 1), (4, 8), (5, 3)]) == leaders


def test_one_plus_one_is_the_smallest_mu_plus_lambda(search):
    algorithm = {"name": "mu_plus_lambda", "parents": 1, "offspring": 1}
    generations = search(problem="uniform", algorithm=algorithm, repeats=10_000).runs["generations"]
    assert generations.mean() == pytest.approx(46.9424, abs=4 * generations.std() / 100)


@pytest.mark.parametrize("crossover", ["uniform", "one_point"])
@pytest.mark.parametrize("problem", ["nasbench101", "nasbench201", "uniform"])
def test_crossover_and_one_bit_run_everywhere(search, full_data, problem, crossover):
    settings = {
        "problem": problem,
        "algorithm": "mu_plus_lambda",
        "mutation": "one_bit",
        "history": "all",
    }
    settings |= {"budget": {"evaluations": 40}, "selection": "tournament"}
    crossed, uncrossed = search(crossover=crossover, **settings).history, search(**settings).history
    assert crossed["objective"].count() == 40 and not crossed.equals(uncrossed)


@pytest.mark.parametrize(
    "algorithm",
    [{"survival": "comma", "offspring": 2}, {"crossover_rate": 0.5}, {"reevaluate": True}],
)
def test_ineffective_options_are_rejected(algorithm):
    with pytest.raises(evoarch.UserError, match=r"algorithm\."):
        resolve_job({"algorithm": {"name": "mu_plus_lambda", **algorithm}})


def test_nsga2_keeps_fronts_first_and_then_the_least_crowded():
    fitness = np.array([[0, 0], [9, 1], [5, 5], [5.1, 4.9], [1, 9], [-np.inf, -np.inf], [4, 4]])
    assert select_survivors(fitness, 6).tolist()[4:] == [6, 0]
    assert set(select_survivors(fitness, 3)) in ({1, 4, 2}, {1, 4, 3})
