import random
import subprocess
import threading
from pathlib import Path

import pytest
from deap import algorithms, base, tools

import evoarch

LOCAL_MODULE = """
import random
from deap import algorithms

def redraw(individual, indpb=0.2):
    for index in range(len(individual)):
        if random.random() < indpb:
            individual[index] = random.randrange(5)
    return (individual,)

def loop(toolbox, size=10):
    algorithms.eaSimple(toolbox.population(size), toolbox, 0.5, 0.5, 10**6, verbose=False)
"""


def test_deap_history_tracks_clones():
    random.seed(0)
    toolbox, history = evoarch.toolbox("nasbench201"), tools.History()
    toolbox.decorate("mutate", history.decorator)
    history.update(population := toolbox.population(4))
    (child,) = toolbox.mutate(toolbox.clone(population[2]))
    assert history.genealogy_tree[child.history_index] == (3,)


def test_a_registered_closure_is_an_operator(search):
    def fill_genes(individual, value):
        individual[:] = [value] * 6
        return (individual,)

    (toolbox := base.Toolbox()).register("mutate", fill_genes, value=2)
    settings = {"algorithm": "one_plus_one", "cache": False, "budget": {"evaluations": 3}}
    history = search(**settings, mutation=toolbox.mutate).history
    assert history["genotype"][1] == history["genotype"][2] != history["genotype"][0]


def test_a_loop_runs_under_the_budget_and_the_cache(search):
    def run_loop(toolbox):
        algorithms.eaSimple(toolbox.population(10), toolbox, 0.5, 0.5, 10**6, verbose=False)

    thread_count, state = threading.active_count(), random.getstate()
    first, second = (
        search(algorithm=run_loop, budget={"evaluations": 35}).history for _ in range(2)
    )
    assert first.equals(second) and first["genotype"].n_unique() == len(first) == 35
    assert random.getstate() == state and threading.active_count() <= thread_count + 1


def test_local_functions_appear_in_a_report_and_edits_are_detected(cli, command):
    Path("deap_functions.py").write_text(LOCAL_MODULE)
    arguments = [
        "-m",
        "algorithm=deap_functions.loop",
        "mutation=deap_functions.redraw",
        "output=s",
    ]
    arguments += ["budget.evaluations=12", "repeats=2", "workers=2"]
    assert cli(*arguments).returncode == 0
    assert "deap_functions.loop" in Path("s/report/tables/regret.csv").read_text()
    Path("deap_functions.py").write_text(LOCAL_MODULE.replace("0.5, 0.5", "0.9, 0.15"))
    message = subprocess.run([*command, *arguments], capture_output=True, text=True).stderr
    assert "before this changed" in message and "deap_functions.py" in message


def test_an_error_in_the_loop_is_raised(search):
    with pytest.raises(ZeroDivisionError):
        search(algorithm=lambda toolbox: toolbox.evaluate(toolbox.individual())[0] / 0)


def test_roulette_selection_on_a_minimized_objective_is_rejected(search):
    settings = {"algorithm": "regularized_evolution", "selection": tools.selRoulette}
    with pytest.raises(evoarch.UserError, match="positive fitness"):
        search(
            lambda d: d["x"],
            {"x": range(1, 99)},
            direction="minimize",
            budget={"evaluations": 40},
            **settings,
        )
