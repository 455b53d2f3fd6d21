"""`ReportCallback` in one process. The oracle is the same training without the callback."""

import gc
import runpy
from pathlib import Path

import pytest

import evoarch


@pytest.fixture(autouse=True)
def import_libraries(needs, import_file):
    global transformers, model, ReportCallback
    needs("accelerate")
    transformers, model = needs("transformers"), import_file("transformers_model")
    ReportCallback = import_file("evoarch_torch.transformers").ReportCallback
    gc.freeze()  # each `train` collects garbage, which would scan all the imported modules
    yield
    gc.unfreeze()


def create_recorder(losses):
    class Recorder(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **_):
            if state.global_step:
                losses.append(metrics["eval_loss"])

    return Recorder()


SCHEDULES = {
    "epochs": {"eval_on_start": True},
    "steps": {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 14, "save_strategy": "no"},
    "accumulation": {"gradient_accumulation_steps": 3, "save_only_model": True},
}


@pytest.mark.parametrize("options", SCHEDULES.values(), ids=SCHEDULES)
def test_a_paused_trial_reports_each_evaluation_once_and_trains_as_without_the_callback(
    run_search, options
):
    expected, computed, final_losses = [], [], []

    def train(design, context):
        if not expected:
            model.create_trainer(0.1, 1, [create_recorder(expected)], **options).train()
        trainer = model.create_trainer(0.1, 1, [recorder := create_recorder(computed)], **options)
        trainer.add_callback(ReportCallback(context, metric="loss"))
        trainer.train()
        trainer.remove_callback(recorder)
        final_losses.append(trainer.evaluate()["eval_loss"])

    result = run_search(train, stopping="pause")
    assert result.curves["objective"].to_list() == computed == expected
    assert [result.objective] == final_losses == expected[-1:]


@pytest.mark.parametrize("stopping", ["none", "pause"])
@pytest.mark.parametrize(
    "options",
    [
        {"save_strategy": "epoch", "save_total_limit": 1},
        {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 4, "max_steps": 12},
    ],
    ids=["epochs", "steps"],
)
def test_the_result_is_the_score_of_the_loaded_best_model(run_search, options, stopping):
    trainers = []

    def train(design, context):
        callback = ReportCallback(context, metric="eval_loss")
        trainer = model.create_trainer(0.3, 1, [callback], load_best_model_at_end=True, **options)
        trainer.train()
        trainers.append(trainer)

    result = run_search(train, stopping=stopping, output="search")
    assert Path(trainers[0].args.output_dir) == result.best_folder.resolve() / "model"
    assert not list(Path("model").glob("*"))
    assert result.objective == trainers[0].evaluate()["eval_loss"]
    assert result.objective != result.curves["objective"][-1]


def test_early_stopping_survives_pauses(run_search, get_rows):
    def train(design, context):
        callbacks = [transformers.EarlyStoppingCallback(2), ReportCallback(context)]
        options = {"save_strategy": "epoch", "load_best_model_at_end": True}
        model.create_trainer(0.3, 1, callbacks, num_train_epochs=30, **options).train()

    expected = run_search(train, key="loss")
    assert 3 <= len(expected.curves) < 30
    assert get_rows(run_search(train, key="loss", stopping="pause")) == get_rows(expected)


def test_several_evaluation_sets_are_one_step_and_a_stop_raises(run_search):
    completed_ids = []

    def train(design, context):
        datasets = {"first": model.ROWS[16:20], "second": model.ROWS[20:]}
        model.create_trainer(0.1, 1, [ReportCallback(context, "first_loss")], datasets).train()
        completed_ids.append(context.id)

    history = run_search(train, 2, "second").history
    assert history.select("trial_state", "trial_steps").rows() == [("complete", 5), ("stopped", 2)]
    assert completed_ids == [1] and history["eval_second_loss"][0] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'accuracy'.*Choices: eval_loss"),
        ({"metric_for_best_model": "accuracy"}, "'accuracy'.*Choices: eval_loss"),
        ({"eval_strategy": "no"}, "eval_strategy='no'"),
    ],
)
def test_a_metric_that_is_never_logged_aborts_the_first_trial(run_search, options, message):
    trial_ids = []

    def train(design, context):
        trial_ids.append(context.id)
        model.create_trainer(0.1, 1, [ReportCallback(context, "accuracy")], **options).train()

    with pytest.raises(evoarch.UserError, match=message):
        run_search(train, 5)
    assert trial_ids == [1]


@pytest.mark.slow
def test_the_example(import_file):
    path = Path(import_file("transformers_search").__file__)
    lines = [line for line in path.read_text().splitlines() if "ReportCallback" in line]
    assert len(lines) == 2
    names = runpy.run_path(str(path), run_name="__main__")
    assert names["result"].objective < 0.6
    assert names["best_model"].config.hidden_size == names["result"].best["width"]
