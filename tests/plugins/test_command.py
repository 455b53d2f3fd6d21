import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest

import evoarch
from evoarch import Float, UserError

PYTHON = shlex.quote(sys.executable)
EXAMPLE = Path(__file__).parents[2] / "examples/script"


@pytest.fixture
def search_program(search):
    def run_search(code, arguments="{x}", space=None, evaluations=3, output="out", **options):
        Path("program.py").write_text(f"import json, os, subprocess, sys, time\n{code}")
        command = f"{PYTHON} -S program.py {arguments}"
        problem = {"name": "command", "command": command, "direction": "minimize", **options}
        problem["space"] = space or {"x": Float(0, 1)}
        return search(problem=problem, budget={"evaluations": evaluations}, output=output)

    return run_search


@pytest.mark.slow
def test_the_argparse_example(cli):
    command = f"problem.command={PYTHON} {EXAMPLE}/train.py --lr {{lr}} --width {{width}}"
    options = [f"problem.space={EXAMPLE}/space.yaml", "problem.key=val_error", "budget.steps=100"]
    process = cli("problem=command", command, *options, "problem.direction=minimize", "output=out")
    result = evoarch.result("out")
    assert process.returncode == 0 and result.objective < 0.1
    assert "stopped" in result.trials["state"]
    assert (result.best_folder / "output.log").read_text().endswith(f"{result.objective:.4f}\n")


def test_the_mean_over_folds_is_optimized(search_program):
    code = (
        "for fold, optimum in enumerate([0.2, 0.2, 0.2, 0.2, 0.9]):\n"
        "    print(f'fold {fold} loss={(float(sys.argv[1]) - optimum) ** 2}')"
    )
    result = search_program(code, space={"x": [0.2, 0.9, 0.5, 0.34]}, evaluations=4, key="loss")
    assert result.best == {"x": 0.34} and result.objective == pytest.approx(0.0784)


def test_a_decimal_comma_is_parsed(search_program):
    assert search_program("print('loss=0,25')", evaluations=1, key="loss").objective == 0.25


def test_values_arrive_as_single_arguments_and_inactive_ones_not_at_all(search_program):
    texts = ["a b", 'it\'s "x"', "; touch hacked", "$(touch hacked)", "{x}"]
    space = {"text": texts, "flag": bool, "n": evoarch.Int(3, 3, when={"flag": True})}
    code = "json.dump(sys.argv[2:], open(sys.argv[1] + '/argv', 'w')); print(1)"
    result = search_program(
        code, "{folder} --text {text} --n {n} n={n} {flag?--on} {{}}", space, 10
    )
    for row in result.trials.to_dicts():
        optional = ["--n", "3", "n=3", "--on"] if row["flag"] else []
        arguments = json.loads(Path("out", row["folder"], "argv").read_text())
        assert arguments == ["--text", row["text"], *optional, "{}"]
    assert len(result.trials) == 10 and not Path("hacked").exists()


BEHAVIORS = """
behavior = sys.argv[1]
if behavior == "hangs":
    open("child", "w").write(str(subprocess.Popen(["sleep", "100"]).pid))
    time.sleep(100)
if behavior == "floods":
    subprocess.Popen(["sleep", "5"])  # keeps the output open
if behavior != "silent":
    print("x" * 5_000_000 * (behavior == "floods"), "\\nscore=1")
sys.exit(3 * (behavior == "crashes"))
"""


def test_a_failing_program_fails_only_its_trial(search_program, wait_until):
    result = search_program(
        BEHAVIORS, space={"x": ["hangs", "silent", "crashes", "floods"]}, evaluations=4, timeout=2
    )
    errors = dict(result.trials.select("x", "error").rows())
    assert "Timed out" in errors["hangs"] and "status 3" in errors["crashes"]
    assert "no line like score=" in errors["silent"] and result.best == {"x": "floods"}
    wait_until(lambda: not is_running(int(Path("child").read_text())), 10)


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_stopped_program_ends_with_its_children(search):
    Path("run.sh").write_text(
        'sleep 100 & echo $! >> children; echo 1; echo 1; echo 1; wait; : "$1"'
    )
    problem = {"name": "command", "command": "sh run.sh {x}", "space": {"x": Float(0, 1)}}
    result = search(problem=problem | {"direction": "minimize"}, budget={"steps": 2})
    assert result.trials["state"].to_list() == ["stopped"]
    assert not is_running(int(Path("children").read_text()))


def test_an_edited_script_is_rejected(search_program):
    search_program("print(1)")
    assert len(search_program("print(1)  # a comment", evaluations=4).history) == 4
    with pytest.raises(UserError, match=r"source of program\.py"):
        search_program("print(2)", evaluations=5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program {rate}", "'no-such-program' is missing"),
        ("sh gone.sh {rate}", "gone.sh is missing"),
        ("echo {rat}", "'rate'"),
        ("echo 1", "would ignore the gene rate"),
        ("echo {rate} | tail", "without a shell"),
        ("echo '{rate}", "cannot be read"),
    ],
)
def test_invalid_commands_are_rejected(get_cli_error, command, message):
    options = ["problem.space={rate:[1,2]}", "problem.direction=minimize", "budget.evaluations=2"]
    assert message in get_cli_error("problem=command", f"problem.command={command}", *options)
