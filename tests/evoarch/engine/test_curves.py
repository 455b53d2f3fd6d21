"""Learning curves, early stopping and fidelities, as seen from a training function."""

import math
import os
import random
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import evoarch
from evoarch import Float, Stopped, UserError

SPACE = {"x": Float(0, 1), "y": Float(0, 1)}
SETTINGS = {"direction": "minimize", "budget": {"steps": 150}}
DETERMINISTIC_COLUMNS = pl.exclude("cost", "seconds", "folder")


def compute_losses(design, steps=10):
    return [(design["x"] - 0.7) ** 2 + design["y"] + 1 / step for step in range(1, steps + 1)]


def train_with_yield(design):
    yield from compute_losses(design)


def train_with_report(design, context):
    for loss in compute_losses(design):
        context.report(loss)


def train_and_catch_stopped(design, context):
    for loss in compute_losses(design):
        try:
            context.report(loss)
        except Stopped:
            continue
    return compute_losses(design)[-1]


def count_states(result):
    return dict(result.history["trial_state"].value_counts().rows())


def test_every_way_to_report_gives_the_same_search(search):
    first = search(train_with_yield, SPACE, **SETTINGS)
    assert count_states(first)["stopped"] > 5
    assert first.objective == compute_losses(first.best)[-1]
    assert 150 <= first.history["trial_steps"].sum() == len(first.curves) < 160
    stopped = first.history.filter(trial_state="stopped")
    assert stopped["objective"].is_null().all() and stopped["partial_objective"].is_finite().all()
    for function, extra_settings in (
        (train_with_report, {}),
        (train_and_catch_stopped, {}),
        (train_with_yield, {"executor": "process"}),
    ):
        other = search(function, SPACE, **SETTINGS, **extra_settings)
        assert other.history.select(DETERMINISTIC_COLUMNS).equals(
            first.history.select(DETERMINISTIC_COLUMNS)
        )
    with evoarch.Optimizer(SPACE, **SETTINGS) as optimizer:
        for trial in optimizer:
            try:
                for loss in compute_losses(trial.design):
                    optimizer.report(trial, loss)
                optimizer.tell(trial)
            except Stopped:
                pass
        assert optimizer.result.history.select(DETERMINISTIC_COLUMNS).equals(
            first.history.select(DETERMINISTIC_COLUMNS)
        )


@pytest.mark.parametrize("workers", [1, 2])
def test_a_stopped_trial_runs_its_finally_block(search, workers):
    def train(design, context):
        try:
            yield from compute_losses(design)
        finally:
            (context.folder / "closed").touch()

    result = search(train, SPACE, workers=workers, output="out", **SETTINGS)
    assert count_states(result)["stopped"] and len(list(Path("out").rglob("closed"))) == len(
        result.history
    )


def test_the_return_value_overrides_the_last_report(search):
    def train(design):
        yield from compute_losses(design)
        return compute_losses(design)[-1] - 5

    result = search(train, SPACE, **SETTINGS)
    assert result.objective == compute_losses(result.best)[-1] - 5


def test_an_early_value_is_never_the_best(search):
    settings = {"stopping": "median", "algorithm": "random_search", **SETTINGS}
    result = search(lambda design: iter(compute_losses(design)[::-1]), SPACE, **settings)
    assert (
        result.history["partial_objective"].min()
        < result.objective
        == compute_losses(result.best)[0]
    )


def test_gaps_and_different_lengths(search):
    def train(design):
        for step, loss in enumerate(compute_losses(design, 4 + int(12 * design["x"]))):
            yield math.nan if step == 2 else loss

    result = search(train, SPACE, **SETTINGS)
    assert set(count_states(result)) == {"complete", "stopped"} and result.objective < 0.2


def test_a_function_that_yields_nothing_is_rejected(search):
    with pytest.raises(UserError, match="yielded nothing"):
        search(lambda design: iter(()), SPACE, **SETTINGS)


def test_a_budget_below_one_training_has_no_best(search):
    result = search(train_with_yield, SPACE, direction="minimize", budget={"steps": 3})
    with pytest.raises(UserError, match="cut short"):
        _ = result.best


def test_several_objectives_and_a_limit(search):
    def train(design):
        for loss in compute_losses(design):
            yield {"loss": loss, "time": design["x"], "memory": 1 - design["y"]}

    settings = {"key": ["loss", "time"], "direction": ["minimize"] * 2, "limits": {"memory": 0.8}}
    result = search(train, SPACE, budget={"steps": 300}, **settings)
    assert count_states(result)["stopped"] and len(front := result.front) > 2
    assert set(front["trial_state"]) == {"complete"} and front["memory"].max() <= 0.8


CHECKPOINTING_SCRIPT = """
import os, random, sys, evoarch

def train(design, context):
    checkpoint = context.folder / "step"
    start = int(checkpoint.read_text()) if checkpoint.exists() else 0
    context.resume(start)
    for step in range(start + 1, 11):
        yield design["x"] ** 2 + design["y"] + 1 / step
        checkpoint.write_text(str(step))
        with open("trained", "a") as log:
            print(context.id, step, file=log)
        if os.path.getsize("trained") > int(os.environ["EVOARCH_KILL_AT"]):
            os.kill(os.getpid(), 9)

space = {"x": evoarch.Float(0, 1), "y": evoarch.Float(0, 1)}
evoarch.search(train, space, direction="minimize", budget={"steps": 120}, output=os.environ["OUT"])
"""


@pytest.mark.slow
def test_kills_change_no_row_and_repeat_no_step():
    def run_script(output, kill_at):
        environment = os.environ | {"OUT": output, "EVOARCH_KILL_AT": str(kill_at)}
        return subprocess.run([sys.executable, "search.py"], env=environment).returncode

    Path("search.py").write_text(CHECKPOINTING_SCRIPT)
    assert run_script("uninterrupted", 10**9) == 0
    trained = Path("trained").read_text()
    Path("trained").unlink()
    for kill_at in sorted(random.Random(0).sample(range(0, len(trained) - 10, 10), 4)):
        assert run_script("killed", kill_at) == -9
    assert run_script("killed", 10**9) == 0
    assert Path("trained").read_text() == trained
    for table in ("history", "curves"):
        one, other = (evoarch.load(name, table) for name in ("uninterrupted", "killed"))
        same = pl.exclude("cost", "seconds", "job", "output")
        assert one.select(same).equals(other.select(same))


def test_the_report_shows_curves_and_states(search, cli):
    assert "stopped" in repr(search(train_with_yield, SPACE, output="out", **SETTINGS))
    assert cli("report", "out").returncode == 0
    assert list(Path("out/report/figures").glob("learning*.png"))


def train_at_fidelity(design, context):
    return compute_losses(design, context.fidelity)[-1] - 20 / context.fidelity


@pytest.mark.parametrize("evaluations", [1, 2, 30])
def test_the_answer_is_of_the_last_fidelity(search, evaluations):
    settings = {"direction": "minimize", "fidelities": [1, 3, 9], "output": "out"}
    result = search(train_at_fidelity, SPACE, budget={"evaluations": evaluations}, **settings)
    fidelities = result.history["trial_fidelity"].to_list()
    assert fidelities == sorted(fidelities) and len(set(fidelities)) == min(evaluations, 3)
    assert result.objective == compute_losses(result.best, 9)[-1] - 20 / 9
    longer = search(train_at_fidelity, SPACE, budget={"evaluations": evaluations + 3}, **settings)
    assert longer.history.head(evaluations).equals(result.history)


def test_a_misleading_fidelity_is_overcome(search):
    def train(design, context):
        return (
            design["x"] + design["y"] if context.fidelity == "all" else -design["x"] - design["y"]
        )

    settings = {"direction": "minimize", "budget": {"evaluations": 50}}
    assert search(train, SPACE, fidelities=["part", "all"], **settings).objective < 0.15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fidelities": [9, 3]}, "must rise"),
        ({"fidelities": [3, 9], "algorithm": "random_search"}, "would ignore problem.fidelities"),
        ({"simulated_workers": 2}, "for benchmarks"),
    ],
)
def test_invalid_settings_are_rejected(search, settings, message):
    with pytest.raises(UserError, match=message):
        search(train_at_fidelity, SPACE, **SETTINGS, **settings)


def test_simulated_time_is_that_of_a_greedy_schedule(search):
    result = search(algorithm="random_search", simulated_workers=3, budget={"seconds": 40_000})
    ends, costs = result.history["simulated_seconds"], result.history["cost"]
    starts = sorted(ends - costs.diff().fill_null(costs[0]))
    assert all(min(abs(start - end) for end in (0, *ends)) < 1e-3 for start in starts)
    assert sum(start < 1e-3 for start in starts) == 3
    assert ends.is_sorted() and ends[-1] <= 40_000 and 2.5 * 40_000 < costs[-1] <= 3 * 40_000


def test_a_raised_budget_reruns_a_truncated_trial(search):
    settings = {"direction": "minimize", "output": "out"}
    search(train_with_yield, {"x": [0.7], "y": [0]}, budget={"steps": 3}, **settings)
    assert (
        search(train_with_yield, {"x": [0.7], "y": [0]}, budget={"steps": 30}, **settings).objective
        == 0.1
    )


def test_a_checkpoint_past_the_last_report_fails_the_trial():
    with evoarch.Optimizer(SPACE, direction="minimize", output="out") as optimizer:
        optimizer.tell(optimizer.ask(), 5)
        optimizer.report(optimizer.ask(), 0.1)
    with evoarch.Optimizer(SPACE, direction="minimize", output="out") as optimizer:
        optimizer.resume(trial := optimizer.ask(), 2)
        optimizer.tell(trial)
        assert optimizer.result.objective == 5


def test_metrics_may_use_reserved_names_and_omit_the_objective(search):
    def train(design):
        for step, loss in enumerate(compute_losses(design)):
            yield {"total_steps": 1000, "trial_state": "mine"} | (
                {} if step % 2 else {"score": loss}
            )

    result = search(train, SPACE, **SETTINGS)
    assert (
        result.objective == compute_losses(result.best)[-2] and result.runs["total_steps"][0] < 160
    )
    assert set(count_states(result)) == {"complete", "stopped"}


@pytest.mark.parametrize("stopping", ["predictive", "median", "halving", "hyperband"])
def test_reports_that_oppose_the_result_stop_no_trial(search, stopping):
    def train(design):
        yield from compute_losses(design)
        return 1 - compute_losses(design)[-1]

    settings = {"direction": "maximize", "budget": {"evaluations": 15}}
    result = search(train, SPACE, stopping=stopping, **settings)
    expected = search(train, SPACE, stopping="none", **settings)
    assert result.history["objective"].equals(expected.history["objective"])


def test_a_stopped_trial_is_told_on_the_scale_of_the_results(search):
    told = []

    class Recorder(evoarch.SingleRunAlgorithm):
        def ask(self):
            return self.toolbox.sample(1)

        def tell(self, genotypes, fitness):
            told.extend(fitness)

    def train(design):
        yield from compute_losses(design)
        return compute_losses(design)[-1] + 100

    result = search(train, SPACE, algorithm=Recorder, stopping="halving", **SETTINGS)
    assert count_states(result)["stopped"] and max(told) == -result.objective


def test_a_function_can_stop_its_own_trial(search):
    def train(design, context):
        if design["x"] < 0.8:
            context.report(design["x"])
        if design["x"] > 0.4:
            raise Stopped

    settings = {"direction": "maximize", "budget": {"evaluations": 12}, "stopping": "none"}
    result = search(train, SPACE, algorithm="random_search", output="out", **settings)
    expected = ["stopped" if x > 0.4 else "complete" for x in result.trials["x"]]
    assert result.trials["state"].to_list() == expected and result.objective <= 0.4
