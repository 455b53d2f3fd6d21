import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch


def test_default_search_prints_its_result_and_how_to_fetch_test_accuracies(cli):
    process = cli()
    (directory,) = Path("outputs").iterdir()
    run = evoarch.load(directory).row(0, named=True)
    assert (run["algorithm"], run["stop_reason"]) == ("bayesian_evolution", "cost")
    for expected in (run["best"], f"{run['objective']:.2f}", f"{run['cost']:,.0f}", str(directory)):
        assert expected in process.stdout
    assert process.stdout.count("evoarch data fetch nasbench201") == 1


def test_repeats_show_mean_and_deviation(cli):
    output = cli("algorithm=random_search", "repeats=9", "output=o").stdout
    objective = evoarch.load("o")["objective"]
    assert f"{objective.mean():.2f} ± {objective.std():.2f}" in output


def test_help_and_plugins_list_the_choices(cli):
    assert all(
        word in cli("--help").stdout for word in ("nas_ea_fa_v2", "uniform_runtime", "budget.cost")
    )
    assert "algorithm.top_k=3" in cli("plugins", "nas_ea_fa_v2").stdout
    assert (
        "population: 100"
        in cli("problem=nasbench101", "algorithm=nas_ea_fa", "--cfg", "job").stdout
    )


def test_help_imports_no_large_library():
    script = "import sys; from evoarch.cli import main; main(['-h']); print(*sys.modules)"
    loaded = (
        subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    )
    assert "evoarch_uniform" in loaded
    assert not {"xgboost", "scipy", "matplotlib", "polars", "hydra", "torch", "ray"} & set(loaded)


def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(command):
    arguments = [*command, "problem=uniform", "problem.n=40000000", "budget.seconds=2.3"]
    leader, follower = pty.openpty()
    with subprocess.Popen(
        arguments, stderr=follower, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ):
        log = subprocess.run(arguments, capture_output=True, text=True).stderr
        output = os.read(leader, 100_000).decode(errors="ignore")
        os.close(leader)
    os.close(follower)
    assert "━" in output
    assert "% " in log and "evaluations, best" in log and "\x1b" not in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algorithm=nas_ea_fa_v3", "Did you mean 'nas_ea_fa_v2'?"),
        ("algoritm=random_search", "Did you mean 'algorithm'?"),
        ("algorithm=nas_ea_fa algorithm.topk=3", "Did you mean 'top_k'?"),
        ("+algorithm.start=3", "Did you mean 'starts'?"),
        ("budget.evals=3", "Did you mean 'evaluations'?"),
        ("problem.dataset=cifar1000", "Did you mean 'cifar100'?"),
        ("-m experiment=uniform_runtim", "Did you mean 'uniform_runtime'?"),
        ("reprot", "Did you mean 'report'?"),
        ("data fetch nasbench301", "Did you mean 'nasbench"),
        ("mutation.rate=1.5", "mutation.rate must be at most 1"),
        ("repeats=0", "repeats must be at least 1"),
        ("seed=abc", "seed must be a whole number"),
        ("cache=maybe", "cache must be true or false"),
        ("budget=50", "budget"),
        ("budget.cost=nan", "a finite number"),
        ("mutation=local", "does not suit this space"),
        ("mutation.edge_rate=0.1", "no edge bits"),
        (
            "mutation=deap.tools.mutGaussian mutation.mu=0 mutation.sigma=1",
            "does not suit this space",
        ),
        ("mutation=deap.tools.mutNothing", "not a function that can be imported"),
        ("algorithm=random_search mutation=bitwise", "uses no mutation"),
        ("algorithm=regularized_evolution surrogate.trees=5", "uses no surrogate"),
        ("surrogate=xgboost", "needs a surrogate with uncertainty"),
        ("budget.cost=10", "too small"),
        ("problem=uniform budget.cost=10", "no training cost"),
        ("problem=nasbench101", "evoarch data fetch nasbench101"),
        ("problem.objective=[valid_acc,params] algorithm=nas_ea_fa", "takes one objective"),
        ("limits.params=10", "No design of the space satisfies the limits on params"),
        ("limits.parms=10", "Did you mean 'params'?"),
        ("seed=1,2", "add -m"),
        (
            "-m experiment=nasbench201_comparison algorithm=nsga2",
            "A method names its own algorithm",
        ),
        ("-m seed=0,1 mutation.rat=1", "Did you mean 'rate'?"),
        ("--config-dir nowhere", "does not exist"),
        ("report nowhere", "nowhere is not a"),
        ("report .", "holds no evoarch results"),
        ("data import nasbench201 nowhere.tar", "No such file"),
    ],
)
def test_bad_input_gets_one_clear_message(get_cli_error, arguments, message):
    assert message in get_cli_error(*arguments.split())
