import pickle
import random

import numpy as np
import pytest
from deap import algorithms, creator, tools

import evoarch


def run_evolution(toolbox, deap_algorithm):
    random.seed(1)
    population, hall_of_fame = toolbox.population(n=30), tools.HallOfFame(1)
    common = {"cxpb": 0.4, "mutpb": 0.5, "ngen": 12, "halloffame": hall_of_fame, "verbose": False}
    sizes = {"mu": 30, "lambda_": 40} if deap_algorithm is algorithms.eaMuPlusLambda else {}
    population, _ = deap_algorithm(population, toolbox, **sizes, **common)
    return population, hall_of_fame[0]


@pytest.mark.parametrize("deap_algorithm", [algorithms.eaSimple, algorithms.eaMuPlusLambda])
def test_deap_algorithms_run_and_follow_random_seed(deap_algorithm):
    names = set(vars(creator))
    population, best = run_evolution(evoarch.toolbox("nasbench201"), deap_algorithm)
    assert best.fitness.values[0] > 90.5
    assert np.mean([member.fitness.values for member in population]) > 88
    assert run_evolution(evoarch.toolbox(), deap_algorithm)[0] == population
    assert set(vars(creator)) == names
    restored = pickle.loads(pickle.dumps(best))
    assert (restored, restored.fitness.values) == (best, best.fitness.values)


def test_deap_operators_may_make_invalid_cells_which_then_rank_last(full_data):
    toolbox = evoarch.toolbox("nasbench101")
    toolbox.register("mate", tools.cxTwoPoint)
    assert run_evolution(toolbox, algorithms.eaSimple)[1].fitness.values[0] > 93
    assert toolbox.evaluate([0] * 26) == (-np.inf,)


def test_directions_become_weights():
    toolbox = evoarch.toolbox({"objective": ["valid_acc", "params"]})
    population, _ = run_evolution(toolbox, algorithms.eaMuPlusLambda)
    assert population[0].fitness.weights == (1, -1)
    assert toolbox.evaluate([3] * 6)[1] == 1_531_546


def test_deap_mutation_can_be_named_in_a_config(cli):
    states = random.getstate(), np.random.get_state()[1].tolist()
    for output, rate in (("a", 0.3), ("b", 0.3), ("c", 0.9)):
        arguments = [
            "mutation=deap.tools.mutUniformInt",
            f"mutation.indpb={rate}",
            f"output={output}",
        ]
        assert cli("algorithm=regularized_evolution", "repeats=2", *arguments).returncode == 0
    a, b, c = (evoarch.load(output, "history")["genotype"].to_list() for output in "abc")
    assert a == b != c
    assert evoarch.load("a")["mutation.up"][0] == "[4, 4, 4, 4, 4, 4]"
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states


def test_deap_crossover_and_selection_work_on_batches(create_toolbox):
    toolbox = create_toolbox(
        algorithm="mu_plus_lambda",
        crossover="deap.tools.cxTwoPoint",
        selection="deap.tools.selBest",
    )
    first, second = toolbox.mate(np.zeros((50, 6), int), np.ones((50, 6), int))
    assert (first + second == 1).all() and 0 < first.mean() < 1
    assert toolbox.select(np.array([[1.0, 9, 5], [7, 2, 3]]), 2).tolist() == [[1, 2], [0, 2]]


def test_a_deap_operator_pickles_into_workers(search):
    settings = {
        "algorithm": "one_plus_one",
        "mutation": "deap.tools.mutUniformInt",
        "repeats": 2,
        "budget": {"evaluations": 5},
    }
    assert search(workers=2, **settings).history.equals(search(**settings).history)
