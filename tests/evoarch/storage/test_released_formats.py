"""Results in each released format must stay readable. Never write these directories again."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch


@pytest.fixture(autouse=True)
def stored_directories(isolated):
    shutil.copytree(Path(__file__).parent / "stored", ".", dirs_exist_ok=True)


def test_a_sweep_of_format_1_loads_and_reports(cli):
    runs = evoarch.load("format1/sweep").select("mutation", "generations")
    assert runs.rows() == [("global", 18), ("global", 12), ("local", 17), ("local", 8)]
    assert len(evoarch.load("format1", "history")) == 29
    process = cli("report", "format1")
    assert process.returncode == 0 and "Partial" not in process.stderr


def test_a_journal_of_format_1_resumes():
    space = {"x": range(10), "kind": ["a", "b"]}
    settings = {"algorithm": "random_search", "output": "format1/own", "ignore_edits": True}
    with evoarch.Optimizer(space, direction="maximize", **settings) as optimizer:
        assert optimizer.result.history["objective"].to_list() == [0.25, None, 0.75]
        assert optimizer.ask().design == {"x": 7, "kind": "a"}


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.syspath_prepend(".")
    return runpy.run_path("make_format1.py")["JOBS"]


@pytest.mark.parametrize(("name", "stored"), [("default", 6), ("known", 8), ("cells", 6)])
def test_a_search_of_format_1_opens_and_resumes(search, jobs, name, stored, cli):
    directory = f"format1_jobs/{name}"
    before = evoarch.load(directory, "history")
    assert before["objective"].count() == stored and ("params" in before) == (name == "cells")
    assert cli("report", directory).returncode == 0
    for evaluations in (10, 11):  # the second time it is in the current format
        result = search(
            **jobs[name], executor="inline", budget={"evaluations": evaluations}, output=directory
        )
    columns = ("id", "genotype", "objective", "cost")
    assert result.history.head(stored).select(columns).equals(before.select(columns))
    assert len(result.history) == 11 and (result.objective == -1) == (name == "known")


def test_an_edit_since_format_1_is_rejected(search, jobs):
    Path("stored_training.py").write_text("def loss(design): return 1")
    with pytest.raises(evoarch.UserError, match="source of the objective"):
        search(**jobs["default"], budget={"evaluations": 9}, output="format1_jobs/default")


def test_a_benchmark_of_format_1_takes_more_repeats(search, jobs):
    settings = jobs["benchmark"] | {"budget": {"evaluations": 8}, "repeats": 3}
    assert search(**settings, output="format1_jobs/benchmark").history.equals(
        search(**settings).history
    )


@pytest.fixture
def format2(monkeypatch):
    """Return the globals of the script that wrote the directories of format 2."""
    monkeypatch.chdir("format2")
    monkeypatch.syspath_prepend(".")
    for module_name in ("stored_objectives", "stored_app"):
        monkeypatch.delitem(sys.modules, module_name, raising=False)
    return runpy.run_path("make_format2.py")


# The stored hashes of bytecode hold only for the version of Python that wrote them.
IGNORE_BYTECODE = sys.version_info[:2] != (3, 11)


@pytest.mark.parametrize(
    "name",
    [
        *("function", "interrupted", "interrupted_curves", "structured", "named_space"),
        *("space_object", "command", "table", "benchmark", "user_mutation"),
    ],
)
def test_format_2_opens_and_resumes(search, format2, name):
    stored_history, stored_curves = evoarch.load(name, "history"), evoarch.load(name, "curves")
    assert len(stored_history) >= 3 or name == "user_mutation"  # OneMax stores no history
    assert len(stored_curves) or name != "interrupted_curves"
    settings = format2["JOBS"][name] | {"output": name, "ignore_edits": IGNORE_BYTECODE}
    for count in (5, 6):  # the second time it is in the current format
        result = search(**settings, budget={"evaluations": count})
    assert result.runs["evaluations"].to_list() == [6]
    columns = ("genotype", "objective")
    assert stored_history.select(columns).equals(
        result.history.head(len(stored_history)).select(columns)
    )


def test_format_2_rejects_an_edited_objective(search, format2):
    source = Path("stored_objectives.py")
    source.write_text(source.read_text().replace("SCALE = 2", "SCALE = 30"))
    with pytest.raises(evoarch.UserError, match=r"stored_objectives\.py"):
        search(**format2["JOBS"]["function"], budget={"evaluations": 5}, output="function")


def test_format_2_rejects_a_changed_condition(search, format2):
    space = format2["STRUCTURED_SPACE"] | {"bias": evoarch.Bool(when={"size": [8]})}
    settings = format2["JOBS"]["structured"] | {"space": space}
    with pytest.raises(evoarch.UserError, match="gene bias has changed"):
        search(**settings, budget={"evaluations": 5}, output="structured")


def test_format_2_resumes_an_optimizer(format2):
    with pytest.raises(evoarch.UserError, match="fold"):
        evoarch.Optimizer(format2["SPACE"], **format2["OPTIMIZER"] | {"depends_on": {"fold": 2}})
    with evoarch.Optimizer(format2["SPACE"], **format2["OPTIMIZER"]) as optimizer:
        assert len(optimizer.result.history) == 3 and optimizer.ask().id == 4


def test_format_2_resumes_a_hydra_sweep(format2):
    settings = ["+hydra.sweeper.settings.ignore_edits=true"] * IGNORE_BYTECODE
    subprocess.run([*format2["SWEEP"], "hydra.sweeper.n_trials=4", *settings], check=True)
    assert len(evoarch.load("sweeper", "history")) == 4
