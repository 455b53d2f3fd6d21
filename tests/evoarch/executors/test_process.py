import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import evoarch

BEHAVIOURS = """
import os, signal, time

def evaluate(design, context):
    if design["behaviour"] == "hang":
        time.sleep(600)
    if design["behaviour"] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if design["behaviour"] == "succeed":
        (context.folder / "weights").write_text(context.device)
    score = 1 / (design["behaviour"] != "raise")
    if design["behaviour"] == "diverge":
        score = float("nan")
    return {"score": score, "tag": "x"}
"""


def test_every_kind_of_failure_is_recorded_and_the_search_goes_on(command):
    Path("behaviours.py").write_text(BEHAVIOURS)
    arguments = [
        "problem=function",
        "problem.objective=behaviours:evaluate",
        "problem.direction=maximize",
    ]
    arguments += [
        "problem.space={behaviour:[hang,killed,diverge,raise,succeed]}",
        "problem.timeout=5",
        "problem.devices=[tpu]",
    ]
    arguments += ["budget.evaluations=9", "workers=2", "output=o", "problem.executor=process"]
    output = subprocess.check_output([*command, *arguments], text=True)
    errors = dict(evoarch.load("o", "history").select("genotype", "error").rows())
    for behaviour, cause in {
        "hang": "Timed out",
        "killed": "died",
        "diverge": "not a number",
        "raise": "ZeroDivision",
    }.items():
        assert cause in errors[f'{{"behaviour": "{behaviour}"}}']
    run = evoarch.load("o").row(0, named=True)
    assert (run["stop_reason"], run["tag"]) == ("exhausted", "x")
    assert Path("o", run["folder"], "weights").read_text() == "tpu" and run["folder"] in output


def test_no_worker_waits_for_the_slowest_and_it_is_kept(search, tmp_path):
    def objective(design, context):
        (tmp_path / f"started-{context.id}").touch()
        while context.id == 1 and not (tmp_path / "started-12").exists():
            time.sleep(0.01)
        return {"score": design["x"], "process": os.getpid()}

    result = search(
        objective,
        {"x": evoarch.Float(0, 1)},
        direction="maximize",
        budget={"evaluations": 12},
        workers=2,
        timeout=60,
    )
    assert result.history["id"].to_list()[:10] == list(range(2, 12))
    assert result.history["objective"].count() == 12
    assert len(set(result.history["process"]) - {os.getpid()}) == 2


def test_the_evaluation_that_crosses_a_cost_budget_is_kept(search):
    result = search(
        lambda design: time.sleep(0.02) or 1,
        {"x": range(99)},
        direction="maximize",
        budget={"cost": 0.01},
    )
    assert result.runs.select("evaluations", "stop_reason", "objective").row(0) == (1, "cost", 1)


def test_workers_on_a_tiny_space_evaluate_each_design_once(search):
    for algorithm in ("random_search", "regularized_evolution", "nas_ea_fa"):
        result = search(
            len,
            {"x": [1, 2, 3]},
            direction="maximize",
            budget={"evaluations": 9},
            workers=2,
            algorithm=algorithm,
        )
        assert result.runs.select("evaluations", "stop_reason").row(0) == (3, "exhausted")


SCRIPT = """
import enum, functools, os, subprocess, sys, time
import evoarch

SCALE = 2

class Block(enum.Enum):
    PLAIN = 1

@functools.cache
def load_data():
    return SCALE

def objective(design):
    assert design["block"] is Block.PLAIN
    if os.environ.get("EVOARCH_HANG"):
        child = subprocess.Popen(["sleep", "600"])
        open(f"pid-{child.pid}", "w"), open(f"pid-{os.getpid()}", "w")
        time.sleep(600)
    return {"score": load_data() * design["x"], "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}

budget = {"evaluations": 4}
space = {"x": range(50), "block": list(Block)}
evoarch.search(objective, space, direction="maximize", budget=budget, workers=2, output="o")
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_may_raise_its_budget():
    def run_script(script):
        Path("script.py").write_text(script)
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "3,8"}
        return subprocess.run(
            [sys.executable, "script.py"], capture_output=True, text=True, env=environment
        )

    assert run_script(SCRIPT).returncode == 0
    assert run_script(SCRIPT.replace('"evaluations": 4', '"evaluations": 6')).returncode == 0
    history = evoarch.load("o", "history")
    assert len(history) == 6 and set(history["gpu"]) == {"3", "8"}
    edited = SCRIPT.replace('"evaluations": 4', '"evaluations": 6').replace(
        "SCALE = 2", "SCALE = 3"
    )
    assert "changed:\n  SCALE" in run_script(edited).stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_and_their_children_end_with_the_search(wait_until, signal_number):
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"], env=os.environ | {"EVOARCH_HANG": "1"}
    ) as process:
        wait_until(lambda: len(list(Path().glob("pid-*"))) == 4)
        process.send_signal(signal_number)
    pids = ",".join(file.name[4:] for file in Path().glob("pid-*"))
    states = ["ps", "-o", "stat=", "-p", pids]
    wait_until(
        lambda: all(
            "Z" in s for s in subprocess.run(states, capture_output=True, text=True).stdout.split()
        ),
        20,
    )
    assert '"done"' not in Path("o/journals/run-0.jsonl").read_text()


ENVIRONMENT_SCRIPT = """
import dataclasses, functools, multiprocessing, pickle
import evoarch, flags

@dataclasses.dataclass
class Config:
    epochs: int = 50
    sizes: list = dataclasses.field(default_factory=list)

    @functools.cached_property
    def double(self):
        return 2 * self.epochs

class ByName:
    value = 7

def square(x):
    return x * x

def train(design):
    pools = []
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pools += pool.map(square, [3])
    copied = pickle.loads(pickle.dumps(Config()))
    seen = [flags.ARGS.epochs, flags.RATE, flags.Settings.size, dataclasses.asdict(copied),
            copied.double, pools, globals()["By" + "Name"].value, design["kind"] is Config]
    return {"score": 1, "seen": str(seen)}

if __name__ == "__main__":
    flags.RATE, flags.Settings.size = 0.5, 9
    for executor in ("inline", "process"):
        result = evoarch.search(train, {"kind": [Config]}, direction="minimize", output=False,
                                budget={"evaluations": 1}, executor=executor, quiet=True)
        print(result.history["seen"][0])
"""
FLAGS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
ARGS, RATE = parser.parse_args(), 0.1
class Settings:
    size = 1
"""


def test_a_worker_has_the_environment_of_the_search():
    Path("script.py").write_text(ENVIRONMENT_SCRIPT)
    Path("flags.py").write_text(FLAGS)
    output = subprocess.check_output([sys.executable, "script.py", "--epochs=3"], text=True)
    expected = [3, 0.5, 9, {"epochs": 50, "sizes": []}, 100, [9, 9], 7, True]
    assert output.splitlines() == [str(expected)] * 2


def test_a_new_worker_does_not_train_with_an_edited_file(search):
    Path("edits.py").write_text(
        "def loss(design):\n    open(__file__, 'w').write('def loss(design): return 0')\n    1 / 0"
    )
    with pytest.raises(evoarch.UserError, match="was edited while the search ran"):
        search("edits:loss", {"x": [1, 2]}, direction="minimize", budget={"evaluations": 2})


def test_a_traceback_from_a_worker_shows_the_line(search):
    def train(design):
        return 1 / design["x"]

    settings = {"direction": "minimize", "budget": {"evaluations": 2}, "executor": "process"}
    (error,) = search(train, {"x": [0, 1]}, **settings).history["error"].drop_nulls()
    assert 'return 1 / design["x"]' in error
