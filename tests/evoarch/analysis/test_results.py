"""The result of a search, and the options for following one while it runs."""

import math
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch import Float, Repeat, UserError

SPACE = {"x": Float(0, 1), "layers": Repeat([8, 16], 1, 2), "kind": ["a", "b"]}


def build_settings(evaluations):
    return {"direction": "minimize", "budget": {"evaluations": evaluations}}


def train_model(design, context):
    if design["x"] > 0.8:
        raise MemoryError(f"{design['x']} GB")
    return {"score": design["x"], "context_seed": context.seed}


def test_stored_result_equals_the_returned_one(search):
    returned = search(
        train_model, SPACE, algorithm="random_search", output="out", **build_settings(20)
    )
    stored = evoarch.result("out")
    assert (stored.best, repr(stored)) == (returned.best, repr(returned))
    trials = stored.trials
    assert trials.equals(returned.trials)
    complete = trials.filter(state="complete")
    assert complete["seed"].equals(complete["context_seed"]) and complete["x"].equals(
        complete["objective"]
    )
    assert trials["layers[1]"].is_null().equals(trials["layers.length"] == 1)
    assert trials["layers[0]"].dtype == pl.Int64 and trials["started"].is_sorted()
    assert set(trials.filter(pl.col("x") > 0.8)["state"]) == {"failed"}


def test_unfinished_search_shows_its_running_trials():
    optimizer = evoarch.Optimizer(SPACE, direction="minimize", output="out")
    optimizer.tell(optimizer.ask(), 1)
    optimizer.ask()
    assert evoarch.result("out").trials["state"].to_list() == ["complete", "running"]


def test_first_designs_are_trained_first_and_once(search):
    first = [{"x": x, "layers": [8], "kind": "b"} for x in (0.7, 0.6, 0.5)]
    search(train_model, SPACE, first=first, output="out", **build_settings(2))
    trials = search(train_model, SPACE, first=first, output="out", **build_settings(6)).trials
    assert trials["x"].head(3).to_list() == [0.7, 0.6, 0.5] and trials["x"].n_unique() == 6
    with pytest.raises(UserError, match=r"first design.*layers"):
        search(train_model, SPACE, first=[{"x": 0.5}], **build_settings(2))


def test_callback_receives_each_trial_once_and_can_end_the_search(search):
    trials = []

    def record_trial(trial):
        trials.append(trial)
        return trial["id"] == 7

    search(train_model, SPACE, callback=record_trial, output="out", **build_settings(4))
    result = search(train_model, SPACE, callback=record_trial, output="out", **build_settings(50))
    assert [(t["id"], t["objective"]) for t in trials] == result.history["id", "objective"].rows()
    assert len(trials) == 7 and result.runs["stop_reason"][0] == "callback"


def test_patience_ends_a_search_that_stops_improving(search):
    values = iter([5, 6, 4, 4, math.nan, 7, 9, 1])
    result = search(lambda _: next(values), SPACE, direction="minimize", budget={"patience": 3})
    assert (len(result.history), result.runs["stop_reason"][0]) == (7, "patience")
    history = search(algorithm="random_search", budget={"patience": 10}).history
    assert history["objective"].arg_max() == len(history) - 11


def test_retraining_removes_the_selection_bias(search):
    seeds = []

    def train_with_noise(design, context):
        seeds.append(context.seed)
        return design["x"] / 100 + np.random.default_rng(context.seed).normal()

    result = search(train_with_noise, SPACE, output="out", **build_settings(40))
    table = result.retrain(top=3, seeds=12, quiet=True)
    assert sorted(table["search"]) == sorted(result.history["objective"])[:3]
    assert table["search"].mean() < -1 and abs(table["mean"].mean()) < 0.5
    assert table.equals(result.retrain(top=3, seeds=12)) and len(set(seeds)) == len(seeds) == 76
    assert len(evoarch.load("out", "history")) == 40


def train_with_files(design, context):
    (context.folder / "model.txt").write_text(repr(design))
    return {"loss": design["x"], "size": 1 - design["x"]}


def test_front_has_designs_and_directories(search):
    settings = build_settings(8) | {"direction": ["minimize"] * 2, "key": ["loss", "size"]}
    result = search(train_with_files, SPACE | {"cost": [1, 2]}, output="out", **settings)
    front = result.front
    assert front.columns[: result.history.width] == result.history.columns
    assert front["x"].equals(front["objective"]) and set(front["cost_gene"]) <= {1, 2}
    models = [Path(directory, "model.txt").read_text() for directory in front["directory"]]
    assert models == list(map(repr, result.front_designs)) and len(models) > 3
    assert result.get_design(front.row(0, named=True)) == result.best
    assert front.equals(evoarch.result("out").front) and front.write_csv()
    with pytest.raises(UserError, match="its keys are"):
        result.get_design({"x": 0.5})


def test_retraining_gives_designs_and_directories(search):
    result = search(train_with_files, SPACE, key="loss", output="out", **build_settings(6))
    table = result.retrain(top=2, seeds=2, quiet=True)
    assert table["x"].equals(table["mean"]) and "retrained" in table["directory"][0]
    assert Path(table["search_directory"][0]) == result.best_folder
    for row in table.iter_rows(named=True):
        assert Path(row["directory"], "model.txt").read_text() == repr(result.get_design(row))


def test_retraining_ranks_a_design_last_if_it_violates_a_limit(search):
    trained = set()

    def train_flaky_model(design):
        latency = 9 if design["x"] == 0 and 0 in trained else 1
        trained.add(design["x"])
        return {"loss": design["x"], "latency": latency}

    settings = {"key": "loss", "limits": {"latency": 2}, **build_settings(3)}
    table = search(train_flaky_model, {"x": [0, 1, 2]}, **settings).retrain(2, 3, quiet=True)
    assert table.select("x", "infeasible", "latency").rows() == [(1, 0, 1), (0, 3, 9)]


@pytest.mark.parametrize(
    ("limits", "expected_line"),
    [
        ({"latency": 0.5}, "latency 0.2500 (limit: at most 0.5)"),
        (
            {"p99.ms": {"min": 2, "max": 5e6}},
            "p99.ms 3.000 (limit: at least 2 and at most 5,000,000)",
        ),
        ({"cost": 8}, "cost 7.000 (limit: at most 8)"),
        ({"score": {"min": 0.1}}, "score 0.7500 (limit: at least 0.1)"),
        ({"params": 20}, "params 10 (limit: at most 20)"),
        ({"latency": 0.1}, "latency (limit: at most 0.1)"),
    ],
)
def test_summary_shows_each_limit_with_the_best_value(search, limits, expected_line):
    result = search(
        lambda design: {"score": design["x"], "latency": 1 - design["x"], "p99.ms": 3, "cost": 7},
        {"x": [0.25, 0.75]},
        describe=lambda design: {"params": 10},
        limits=limits,
        output="out",
        **build_settings(2) | {"direction": "maximize"},
    )
    for summary in (str(result), str(evoarch.result("out"))):
        assert expected_line in [" ".join(line.split()) for line in summary.splitlines()]


@pytest.mark.slow
def test_watch_rewrites_the_page_and_ends_with_the_search(command, wait_until):
    watcher, page = (
        subprocess.Popen([*command, "report", "out", "--watch"]),
        Path("out/report/index.html"),
    )
    try:
        with evoarch.Optimizer(SPACE, direction="minimize", output="out") as optimizer:
            for value in (0.4321, 0.1234):
                optimizer.tell(optimizer.ask(), value)
                wait_until(
                    lambda value=value: page.exists() and f'"score">{value}<' in page.read_text()
                )
                assert "http-equiv" in page.read_text()
        assert watcher.wait(60) == 0 and "http-equiv" not in page.read_text()
    finally:
        watcher.kill()
