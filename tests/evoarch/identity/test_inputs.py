"""A named directory continues only with the same code and the same captured values."""

import argparse
import collections
import dataclasses
import functools
import importlib
import json
import logging
import os
import subprocess
import sys
import threading
import tracemalloc
import types
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.svm import SVC

import evoarch
from evoarch.identity.content import ContentHasher

SPACE = {"x": evoarch.Float(0, 1)}


@pytest.fixture
def run_search(search):
    def run_search(function, evaluations=2, space=SPACE, **settings):
        settings = {"algorithm": "random_search", "output": "o", "direction": "minimize"} | settings
        return search(function, space, budget={"evaluations": evaluations}, **settings)

    return run_search


@dataclasses.dataclass
class Config:
    fold: int


class Slotted:
    __slots__ = ("fold",)

    def __init__(self, fold):
        self.fold = fold


def build_array(k):
    array = np.zeros((700, 300))
    array[351, 17] = k
    return array


def build_chain(k):
    return functools.reduce(lambda inner, _: types.SimpleNamespace(next=inner), range(3000), k)


def build_cycle(k):
    node = types.SimpleNamespace(k=k)
    node.all = [node, node]
    return node


VALUES = {
    "number": np.int64,
    "namespace": lambda k: argparse.Namespace(fold=k),
    "dataclass": Config,
    "slots": Slotted,
    "nested": lambda k: {"a": [{"b": (1, {k})}]},
    "default dict": lambda k: collections.defaultdict(list, a=[k]),
    "array": build_array,
    "by columns": lambda k: build_array(k).T,
    "strided": lambda k: build_array(k)[::3, 1::2],
    "masked": lambda k: np.ma.array([1, 2], mask=[k == 1, False]),
    "dates": lambda k: np.array([k], "datetime64[D]"),
    "objects": lambda k: np.array(["a", k], object),
    "texts": lambda k: [f"row {n * k if n == 700 else n}" for n in range(1000)],
    "frame": lambda k: pl.DataFrame({"a": [1, 2], "b": ["x", str(k)]}),
    "sparse": lambda k: sparse.csr_array(build_array(k)),
    "estimator": lambda k: SVC(C=k),
    "function": lambda k: lambda: k,
    "class": lambda k: type("Settings", (), {"fold": k}),
    "beside a lock": lambda k: {"lock": threading.Lock(), "log": logging.getLogger(), "k": k},
    "long chain": build_chain,
    "cycle": build_cycle,
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_captured_value_is_compared_by_content_and_named(run_search, kind):
    def build_objective(k):
        data = VALUES[kind](k)
        return lambda design: (data is None) + design["x"]

    run_search(build_objective(1))
    assert len(run_search(build_objective(1), 3).history) == 3
    with pytest.raises(evoarch.UserError, match=r"changed:\n  (the code of )?data"):
        run_search(build_objective(2), 3)


def test_a_tensor_and_a_network_are_compared_by_content(needs):
    torch = needs("torch")

    def compute_hashes(seed):
        torch.manual_seed(seed)
        network = torch.nn.Linear(3, 3)
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.rand(4)))
        return set(map(ContentHasher(), (network, network.weight.bfloat16(), loader)))

    assert compute_hashes(0) == compute_hashes(0) and not compute_hashes(0) & compute_hashes(1)


class Objective:
    def __init__(self, fold):
        self.fold, self.calls = fold, 0

    def __call__(self, design):
        self.calls += 1
        return self.fold

    def compute_loss(self, design):
        return self(design)


def return_fold(design, fold):
    return fold


@pytest.mark.parametrize(
    "build_function",
    [
        Objective,
        lambda k: Objective(k).compute_loss,
        lambda k: functools.partial(return_fold, fold=k),
        lambda k: lambda design, fold=k: fold,
        lambda fold: functools.wraps(return_fold)(
            lambda design, context: return_fold(design, fold)
        ),
    ],
)
def test_a_value_that_is_given_is_named(run_search, build_function):
    run_search(function := build_function(1))
    assert len(run_search(function, 3).history) == 3
    with pytest.raises(evoarch.UserError, match="fold"):
        run_search(build_function(2), 3)
    assert len(run_search(build_function(2), 4, ignore_edits=True).history) == 4


def test_what_the_function_changes_is_ignored_but_not_the_other_members(run_search):
    def build_objective(dataset, shift):
        log, cache, config = [], {}, {"dataset": dataset, "x": None}
        rng, data = np.random.default_rng(), np.arange(50) + shift

        def compute_loss(design):
            log.append(design)
            cache[design["x"]] = 1
            config.update(design)
            rng.shuffle(data)
            return design["x"]

        return compute_loss

    run_search(objective := build_objective("a", 0))
    run_search(objective, 3)
    assert len(run_search(build_objective("a", 0), 4).history) == 4
    for other, name in ((("b", 0), r"config\['dataset'\]"), (("a", 1), "data")):
        with pytest.raises(evoarch.UserError, match=f"changed:\n  {name}\n"):
            run_search(build_objective(*other), 5)


@pytest.mark.parametrize(
    "genes", [{"x": evoarch.Float(0, 2), "f": [abs]}, {"x": SPACE["x"], "f": [abs], "y": [1]}]
)
def test_a_changed_gene_is_named(run_search, genes):
    run_search(len, space=SPACE | {"f": [abs]})
    with pytest.raises(evoarch.UserError, match=f"gene {'y' if 'y' in genes else 'x'} has changed"):
        run_search(len, space=genes, ignore_edits=True)


SCRIPT = '''
import argparse, evoarch, helper
parser = argparse.ArgumentParser()
parser.add_argument("--dataset", default="easy")
parser.add_argument("--trials", type=int, default=2)
args = parser.parse_args()

def train(design, settings):
    """Trains."""
    return helper.scale() * {"easy": 1, "hard": 100}[settings.dataset]  # the loss

evoarch.search(lambda design: train(design, args), {"x": range(9)}, direction="minimize",
               algorithm="random_search", budget={"evaluations": args.trials}, output="o")
'''


@pytest.mark.slow
def test_a_script_resumes_after_comments_and_a_larger_budget_but_not_with_other_flags():
    def run_script(*flags, script=SCRIPT, helper="def scale(): return 1"):
        Path("script.py").write_text(script)
        Path("helper.py").write_text(helper)
        command = [sys.executable, "-B", "script.py", *flags]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert run_script() == ""
    commented = "# about\n" + SCRIPT.replace("the loss", "a loss").replace("Trains.", "More.\n")
    assert (
        run_script("--trials=3", script=commented, helper="def scale():\n  # one\n  return 1") == ""
    )
    assert "nothing was trained" in run_script("--trials=3")
    assert "changed:\n  args.dataset\n" in run_script("--trials=4", "--dataset=hard")
    assert "the code of train" in run_script(script=SCRIPT.replace("100", "200"))
    assert "helper.py" in run_script(helper="def scale(): return 2")
    assert len(evoarch.load("o", "history")) == 3


def test_data_are_neither_stored_nor_copied(run_search):
    def compute_loss(design, **data):
        return design["x"]

    large, frame = np.ones((4000, 2000)), pl.DataFrame({"a": np.ones(4_000_000)})
    data = {"large": large, "half": large[:, ::2], "frame": frame, "names": {"alice": "secret"}}
    run_search(len, output=False)  # for its imports
    tracemalloc.start()
    run_search(functools.partial(compute_loss, **data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    manifest = Path("o/job.json").read_text()
    assert peak < large.nbytes / 8 and len(manifest) < 10_000
    assert "alice" not in manifest and "secret" not in manifest


class Redraw(evoarch.Mutation):
    def __init__(self, rate):
        self.rate, self.calls = rate, 0

    def __call__(self, genotypes, rng):
        self.calls += 1
        return (genotypes + self.calls * (rng.random(genotypes.shape) < self.rate)) % 5


def test_a_component_s_attributes_are_compared_and_its_repeats_share_no_state(search):
    settings = {"algorithm": "nsga2", "budget": {"evaluations": 30}, "mutation": Redraw(0.1)}
    resumed = [search(repeats=n, output="o", **settings) for n in (1, 2)][-1]
    assert resumed.history.equals(search(repeats=2, **settings).history)
    with pytest.raises(evoarch.UserError, match=r"mutation\.rate"):
        search(output="o", **settings | {"mutation": Redraw(0.9)})


def test_files_of_one_name_stay_apart(search):
    for directory, value in (("a", 1), ("b", 2)):
        Path(directory).mkdir()
        Path(directory, "train.py").write_text(
            "import sibling\ndef f(design): return sibling.VALUE"
        )
        Path(directory, "sibling.py").write_text(f"VALUE = {value}")
    settings = {"direction": "minimize", "budget": {"evaluations": 1}, "executor": "inline"}
    found = [search(f"{directory}/train.py:f", SPACE, **settings).objective for directory in "abab"]
    assert found == [1, 2, 1, 2]


def test_a_report_keeps_runs_apart_that_differ_for_a_reason_it_cannot_see(
    run_search, monkeypatch, cli
):
    for name, value in (("a", "1"), ("b", "2")):
        monkeypatch.setenv("LOSS", value)
        run_search(lambda design: float(os.environ["LOSS"]), output=f"all/{name}")
    assert cli("report", "all").returncode == 0
    table = pl.read_csv("all/report/tables/final_scores.csv")
    assert table["score mean"].to_list() == [1, 2] and "all/b" in table["group"][1]
    assert json.loads(Path("all/a/job.json").read_text())["finished"]


def test_flags_that_the_function_parses_itself_are_compared(search, monkeypatch):
    def compute_loss(design):
        return float(sys.argv[1])

    settings = {"direction": "minimize", "budget": {"evaluations": 1}, "output": "out"}
    monkeypatch.setattr(sys, "argv", ["run.py", "1"])
    search(compute_loss, {"x": [1, 2]}, **settings)
    monkeypatch.setattr(sys, "argv", ["run.py", "2"])
    with pytest.raises(evoarch.UserError, match=r"sys\.argv"):
        search(compute_loss, {"x": [1, 2]}, **settings)


def test_a_module_that_the_function_imports_itself_is_compared(search, monkeypatch):
    def compute_loss(design):
        from late_helper import scaled

        return scaled()

    Path("late_helper.py").write_text("SCALE = 0\ndef scaled(): return SCALE")
    monkeypatch.syspath_prepend(".")
    helper = importlib.import_module("late_helper")
    settings = {"direction": "minimize", "budget": {"evaluations": 1}, "output": "out"}
    helper.SCALE = 1
    assert search(compute_loss, {"x": [1, 2]}, executor="process", **settings).objective == 1
    helper.SCALE = 2
    with pytest.raises(evoarch.UserError, match="SCALE"):
        search(compute_loss, {"x": [1, 2]}, **settings)


def test_a_method_named_eval_does_not_make_the_rest_of_a_script_an_input():
    script = """
import evoarch

class Model:
    def eval(self):
        return 1

def train(design):
    return Model().eval() * design["x"]

def main():
    budget = {"evaluations": COUNT}
    evoarch.search(train, {"x": range(9)}, direction="minimize", budget=budget, output="o",
                   algorithm="random_search")

main()
"""
    for count in ("2", "3"):
        Path("script.py").write_text(script.replace("COUNT", count))
        subprocess.run([sys.executable, "script.py"], check=True)
    assert len(evoarch.load("o", "history")) == 3
