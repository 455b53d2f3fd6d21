"""Trials that start from another trial's files: inheritance and population-based training."""

import json
import math
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch.spaces import DeclaredSpace
from evoarch.training.cloning import FinishedTrial, Origin
from evoarch.training.inheritance import POOL_SIZE, ParentPool

STEP_COUNT = 10
SPACE = {"x": evoarch.Float(0, 1)}
PBT = {"algorithm": "population_based_training"}
ROW_COLUMNS = ["id", "genotype", "objective", "trial_steps", "parent_id", "lineage_steps"]


class Training:
    """Its state is the value of `x` at each step. The best `x` falls from 1 to 0."""

    def __init__(self, interrupt_probability=0, fails=lambda design, context: False):
        self.steps, self.fails = [], fails
        self._interrupt_probability, self._rng = interrupt_probability, random.Random(0)

    def __call__(self, design, context):
        if self.fails(design, context):
            raise ValueError("a failure")
        (context.folder / "notes.txt").write_text("the user's file")
        checkpoint, parent = context.checkpoint_directory / "state.json", context.parent_folder
        source = (
            checkpoint
            if checkpoint.exists() or not parent
            else parent / checkpoint.relative_to(context.folder)
        )
        values = json.loads(source.read_text()) if source.exists() else []
        context.reporter.skip_steps(
            len(values), [compute_score(values[: n + 1]) for n in range(len(values))]
        )
        while len(values) < STEP_COUNT:
            self._interrupt_randomly()
            values.append(design["x"])
            self.steps.append((context.id, len(values)))
            checkpoint.write_text(json.dumps(values))
            self._interrupt_randomly()
            yield compute_score(values)

    def _interrupt_randomly(self):
        if self._rng.random() < self._interrupt_probability:
            raise KeyboardInterrupt


def compute_score(values):
    return sum(1 - abs(x - (1 - step / STEP_COUNT)) for step, x in enumerate(values))


def count_generations(design, context):
    parent = context.parent_folder
    generation = int((parent / "generation").read_text()) + 1 if parent else 1
    (context.folder / "generation").write_text(str(generation))
    return {"score": design["x"] + 0.1 * generation, "generation": generation}


@pytest.fixture
def run_search(search):
    return lambda train, space=SPACE, **more: search(train, space, direction="maximize", **more)


def list_checkpoint_ids():
    return {int(p.parent.name[2:]) for p in Path("o/evaluations").glob("*/evoarch-checkpoints")}


@pytest.mark.parametrize("settings", [{}, {"workers": 2}])
def test_a_function_that_reads_parent_folder_gets_a_complete_parent(run_search, settings):
    history = run_search(count_generations, budget={"evaluations": 8}, **settings).history
    assert history["lineage_steps"].to_list() == history["generation"].to_list()
    assert history["parent_id"].null_count() == settings.get("workers", 1)
    assert (history["parent_id"] < history["id"]).all()


def test_a_child_is_not_stopped_while_it_recovers(run_search):
    class StopAfterTheFirst(evoarch.Stopping):
        has_result = False

        def should_stop(self, curve):
            return self.has_result

        def learn(self, curve):
            self.has_result = True

    def train(design, context):
        yield from [bool(context.parent_folder)] * STEP_COUNT

    result = run_search(train, stopping=StopAfterTheFirst, budget={"evaluations": 2})
    assert result.history["trial_steps"].to_list() == [STEP_COUNT, 4]


def test_other_functions_get_no_parent(run_search):
    history = run_search(lambda design, context: design["x"], budget={"evaluations": 5}).history
    assert "parent_id" not in history and "lineage_steps" not in history


def test_parents_are_replayed_and_retraining_has_none(run_search, capsys):
    expected = run_search(count_generations, budget={"evaluations": 12}).history
    run_search(count_generations, budget={"evaluations": 7}, output="o")
    result = run_search(count_generations, budget={"evaluations": 12}, output="o")
    columns = ["genotype", "objective", "parent_id"]
    assert result.history[columns].equals(expected[columns])
    assert "diverged" not in capsys.readouterr().err
    assert f"{result.best_run['generation']} steps; retrain()" in str(result)
    table = result.retrain(top=3, seeds=2, quiet=True)
    assert table["mean"].to_list() == pytest.approx((table["x"] + 0.1).to_list())


def test_the_algorithm_is_told_the_design_without_its_head_start():
    space, rng = DeclaredSpace(SPACE), np.random.default_rng(0)
    pool, rows = ParentPool(space), []
    for trial_id, genotype in enumerate(space.sample(60, rng), 1):
        origin = Origin(1, 10 * int(rng.integers(8)))
        fitness = genotype + math.log1p(origin.parent_steps / 10)
        trial = FinishedTrial(
            trial_id, genotype, origin, "complete", 10, fitness, {"inherits": True}
        )
        rows.append((genotype[0], fitness[0], pool.add_trial(trial)[0]))
    _, raw, told = np.corrcoef(np.array(rows[20:]).T)[0]
    assert told > 2 * raw > 0 and len(pool.trials) == POOL_SIZE


def test_the_parent_is_the_nearest_unless_a_better_one_is_almost_as_near():
    pool = ParentPool(DeclaredSpace(SPACE))
    for trial_id, x, fitness in [(1, 0.1, 2.0), (2, 0.9, 1.0), (3, 0.5, -math.inf)]:
        fields = (Origin(), "complete", 4, np.array([fitness]), {"inherits": True})
        pool.add_trial(FinishedTrial(trial_id, np.array([x]), *fields))
    origins = [pool.select_origin(np.array([x])) for x in (0.51, 0.8)]
    assert origins == [Origin(1, 4, min_steps=1), Origin(2, 4, min_steps=1)]


@pytest.mark.parametrize("limit", [None, 0.5])
def test_the_best_step_within_the_limits_counts(search, limit):
    def train(design, context):
        context.keep_best()
        for loss, latency in [(0.5, 0), (math.nan, 0), (0.1, 1), (0.2, 0), (0.2, 0), (0.43, 0)]:
            yield {"score": loss, "latency": latency}
            is_best.append(context.is_best_step)

    is_best, limits = [], {"latency": limit} if limit else {}
    result = search(train, SPACE, direction="minimize", limits=limits, budget={"evaluations": 1})
    assert result.objective == (0.2 if limit else 0.1) and result.curves["objective"][-1] == 0.43
    assert is_best == [True, False, not limit, bool(limit), False, False]


def test_population_finds_a_schedule_that_no_constant_matches(run_search):
    result = run_search(training := Training(), budget={"steps": 160}, output="o", **PBT)
    assert result.objective > max(compute_score([x / 100] * STEP_COUNT) for x in range(101)) + 1
    assert 150 < len(training.steps) == len(set(training.steps)) == len(result.curves) <= 160
    values = json.loads((result.best_folder / "evoarch-checkpoints/state.json").read_text())
    rows = result.schedule.iter_rows(named=True)
    assert [row["x"] for row in rows for _ in range(row["start_step"], row["end_step"])] == values
    assert result.history.drop_nulls("objective")["lineage_steps"].unique().to_list() == [10]
    assert len(list_checkpoint_ids()) <= POOL_SIZE + 6  # one member can go on, from any of five
    assert len(list(Path("o/evaluations").glob("*/notes.txt"))) == len(result.history)
    table = result.retrain(top=1, seeds=1, quiet=True)
    assert table["mean"][0] == pytest.approx(compute_score([result.best["x"]] * STEP_COUNT))


def test_a_clone_with_its_parents_design_is_trained(run_search):
    result = run_search(Training(), {"x": [0, 1]}, budget={"steps": 40}, **PBT)
    assert result.history["trial_steps"].sum() > 30 and result.objective >= 5.5


@pytest.mark.parametrize("evaluations", [1, 2, 7, 35])
def test_any_number_of_trials_ends_with_a_full_training(run_search, evaluations):
    result = run_search(Training(), budget={"evaluations": evaluations}, **PBT)
    assert result.schedule["end_step"][-1] == STEP_COUNT and len(result.history) <= evaluations


def test_interruptions_change_no_row_and_repeat_no_step(run_search, capsys):
    settings = {"budget": {"steps": 50}, "algorithm.interval": 3, **PBT}
    expected = run_search(uninterrupted := Training(), **settings).history
    training, history = Training(interrupt_probability=0.06), None
    while history is None:
        with suppress(KeyboardInterrupt):
            history = run_search(training, output="o", ignore_edits=True, **settings).history
    assert history[ROW_COLUMNS].equals(expected[ROW_COLUMNS])
    assert training.steps == uninterrupted.steps and "diverged" not in capsys.readouterr().err


def test_checkpoints_that_a_killed_search_left_are_deleted(run_search):
    def interrupt_search(trial):
        if trial["id"] == 8:
            raise KeyboardInterrupt

    settings = {"output": "o", "stopping": "none", "budget": {"evaluations": 8}}
    with pytest.raises(KeyboardInterrupt):
        run_search(Training(), callback=interrupt_search, **settings)
    assert len(list_checkpoint_ids()) == POOL_SIZE + 1
    history = run_search(Training(), **settings).history
    assert list_checkpoint_ids() == set(history.top_k(POOL_SIZE, by="objective")["id"])


def test_parallel_population_replays_and_extends(run_search, capsys):
    settings = {"output": "o", "workers": 2, "algorithm.interval": 4, **PBT}
    first = run_search(Training(), budget={"steps": 40}, **settings).history
    second = run_search(Training(), budget={"steps": 80}, **settings).history
    assert second.head(len(first))[ROW_COLUMNS].equals(first[ROW_COLUMNS])
    assert second["objective"].count() > first["objective"].count() > 1
    assert "diverged" not in capsys.readouterr().err and second["error"].is_null().all()


def test_a_failed_member_is_replaced(run_search):
    training = Training(fails=lambda design, context: context.id in (22, 30))
    history = run_search(training, budget={"steps": 50}, **PBT).history
    assert history["error"].count() == 2 and history["objective"].count() >= 3
    failed_ids = history.filter(pl.col("error").is_not_null())["id"].to_list()
    assert not history["parent_id"].is_in(failed_ids).any()


def test_only_the_named_genes_change(run_search):
    space = SPACE | {"y": evoarch.Float(0, 1), "width": [8, 16, 32]}
    result = run_search(
        Training(), space, budget={"steps": 80}, **PBT, **{"algorithm.genes": ["x"]}
    )
    schedule = result.schedule
    assert schedule["x"].n_unique() > 1 == schedule["y"].n_unique() == schedule["width"].n_unique()


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        (lambda design: iter([1, 2]), {}, "must continue from checkpoints"),
        (lambda design: 1, {}, "reports its steps"),
        (Training(), {"stopping": "median"}, "Remove the stopping setting"),
        (Training(), {"algorithm.genes": ["z"]}, "Unknown gene in algorithm.genes 'z'"),
    ],
)
def test_unsuitable_settings_are_rejected(run_search, train, settings, message):
    with pytest.raises(evoarch.UserError, match=message):
        run_search(train, budget={"steps": 20}, **PBT, **settings)


def test_a_benchmark_cannot_be_cloned(search):
    with pytest.raises(evoarch.UserError, match="cannot search a benchmark"):
        search(problem="onemax", budget={"evaluations": 5}, **PBT)
