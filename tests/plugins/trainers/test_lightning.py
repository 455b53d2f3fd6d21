"""`ReportCallback` in one process. The oracle is the same training without the callback."""

import runpy
import signal
from pathlib import Path

import pytest

import evoarch

pytestmark = pytest.mark.filterwarnings("ignore:::.*lightning.*")


@pytest.fixture(autouse=True)
def import_libraries(needs, import_file):
    global torch, callbacks, model, ReportCallback
    torch, callbacks = needs("torch"), needs("lightning").pytorch.callbacks
    model = import_file("lightning_model")
    ReportCallback = import_file("evoarch_torch.lightning").ReportCallback


def create_recorder(losses):
    def record_loss(trainer, _):
        if not trainer.sanity_checking:
            losses.append(trainer.callback_metrics["val_loss"].item())

    return callbacks.LambdaCallback(on_validation_end=record_loss)


SCHEDULES = {
    "epochs": {},
    "every other epoch": {"check_val_every_n_epoch": 2},
    "twice an epoch": {"val_check_interval": 0.5},
    "steps": {"max_steps": 18, "val_check_interval": 3, "check_val_every_n_epoch": None},
    "accumulation": {"accumulate_grad_batches": 3, "enable_checkpointing": False},
}


@pytest.mark.parametrize("options", SCHEDULES.values(), ids=SCHEDULES)
def test_a_paused_trial_reports_each_validation_once_and_trains_as_without_the_callback(
    run_search, options
):
    expected, computed = [], []

    def train(design, context):
        if not expected:
            model.fit_model(design["rate"], 1, [create_recorder(expected)], **options)
        trial_callbacks = [create_recorder(computed), ReportCallback(context, monitor="val_loss")]
        model.fit_model(design["rate"], 1, trial_callbacks, **options)

    result = run_search(train, stopping="pause")
    assert result.curves["objective"].to_list() == computed == expected
    assert result.objective == expected[-1]


def test_early_stopping_and_a_loader_s_generator_survive_pauses(run_search, get_rows):
    def train(design, context):
        trial_callbacks = [callbacks.EarlyStopping("val_loss", patience=2), ReportCallback(context)]
        generator = torch.Generator().manual_seed(3)
        trainer = model.fit_model(design["rate"], 1, trial_callbacks, generator, max_epochs=30)
        return {"val_loss": trainer.callback_metrics["val_loss"]}

    expected = run_search(train, key="val_loss")
    assert 3 <= len(expected.curves) < 30
    assert get_rows(run_search(train, key="val_loss", stopping="pause")) == get_rows(expected)


@pytest.mark.parametrize("stopping", ["none", "pause"])
@pytest.mark.parametrize(
    "checkpoint_options",
    [
        {"monitor": "val_loss", "filename": "best", "dirpath": "shared"},
        {"monitor": "val_loss", "save_top_k": 2, "save_weights_only": True},
        {"monitor": "train_loss", "mode": "max"},
        {"every_n_epochs": 3},
    ],
    ids=str,
)
def test_the_result_is_the_score_of_the_kept_checkpoint(run_search, checkpoint_options, stopping):
    paths = []

    def train(design, context):
        checkpoint = callbacks.ModelCheckpoint(**checkpoint_options)
        model.fit_model(0.3, 1, [checkpoint, ReportCallback(context, monitor="val_loss")])
        paths.append(Path(checkpoint.best_model_path))

    result = run_search(train, stopping=stopping, output="search")
    assert paths[0].is_relative_to(result.best_folder.resolve()) and not Path("shared").exists()
    assert result.objective == pytest.approx(model.compute_validation_loss(paths[0]))
    assert result.objective != result.curves["objective"][-1]


@pytest.mark.parametrize("options", [{}, {"val_check_interval": 1, "min_epochs": 5}], ids=str)
def test_a_stop_ends_the_trainer_through_its_usual_hooks(run_search, options):
    events = []

    def train(design, context):
        recorder = callbacks.LambdaCallback(
            on_train_end=lambda *_: events.append("end"),
            on_exception=lambda *_: events.append("exception"),
        )
        try:
            model.fit_model(0.1, 1, [recorder, ReportCallback(context, "val_loss")], **options)
        except evoarch.Stopped:
            events.append("stopped")

    def train_once(design, context):
        context.report(1.0) if context.id == 1 else train(design, context)

    history = run_search(train_once, 2, "second").history
    assert history.select("trial_state", "trial_steps").row(1) == ("stopped", 2)
    assert events == ["end", "stopped"]


def test_an_interrupted_search_resumes_from_the_last_epoch(run_search, capsys):
    def train(design, context):
        def start_epoch(trainer, _):
            print("epoch", trainer.current_epoch)
            if trainer.current_epoch == 3 and not (context.folder / "interrupted").exists():
                (context.folder / "interrupted").touch()
                raise KeyboardInterrupt

        recorder = callbacks.LambdaCallback(on_train_epoch_start=start_epoch)
        model.fit_model(0.1, 1, [recorder, ReportCallback(context, "val_loss")], logger=True)

    with pytest.raises(KeyboardInterrupt):
        run_search(train, output="search")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(run_search(train, output="search").curves) == 5
    assert capsys.readouterr().out.split()[1::2] == list("012334")


def test_the_pytorch_lightning_package_works_too(run_search, needs):
    package = needs("pytorch_lightning")

    class Regressor(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, batch_index):
            self.log("epoch_index", float(self.current_epoch))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(design, context):
        trainer = package.Trainer(max_epochs=3, callbacks=[ReportCallback(context, "epoch_index")])
        trainer.fit(Regressor(), [torch.ones(1)])

    assert run_search(train, stopping="pause").curves["objective"].to_list() == [0, 1, 2]


def test_several_trainings_in_one_trial_are_each_resumed(run_search):
    losses = []

    def train(design, context):
        for seed in (1, 2):
            trial_callbacks = [create_recorder(losses), ReportCallback(context, "val_loss")]
            model.fit_model(0.1, seed, trial_callbacks, max_epochs=2)

    assert run_search(train, stopping="pause").curves["objective"].to_list() == losses
    assert len(set(losses)) == 4


def test_without_validation_each_epoch_is_a_step(run_search):
    def train(design, context):
        model.fit_model(0.1, 1, [ReportCallback(context, "train_loss")], validates=False)

    assert len(run_search(train).curves) == 5


def test_a_tuner_s_epochs_are_not_reported(run_search, needs):
    lightning = needs("lightning")

    def train(design, context):
        trainer = lightning.Trainer(max_epochs=2, callbacks=[ReportCallback(context, "val_loss")])
        regressor, loader = model.Regressor(0.1), torch.utils.data.DataLoader(model.ROWS, 8)
        tuner = lightning.pytorch.tuner.Tuner(trainer)
        tuner.lr_find(regressor, loader, loader, num_training=7, attr_name="rate")
        trainer.fit(regressor, loader, loader)
        trainer.validate(regressor, loader)

    assert len(run_search(train, stopping="pause").curves) == 2


def test_a_truncated_checkpoint_restarts_the_training(run_search, get_rows):
    def train(design, context, truncates=True):
        for path in context.folder.rglob("step-2/trainer.ckpt") if truncates else ():
            path.write_bytes(b"PK")
        model.fit_model(0.1, 1, [ReportCallback(context, "val_loss")], max_epochs=3)

    expected = run_search(lambda design, context: train(design, context, False))
    assert get_rows(run_search(train, stopping="pause")) == get_rows(expected)


@pytest.mark.parametrize("other_callback", [None, "ModelCheckpoint", "EarlyStopping"])
def test_a_metric_that_is_never_logged_aborts_the_first_trial(run_search, other_callback):
    trial_ids = []

    def train(design, context):
        trial_ids.append(context.id)
        others = [getattr(callbacks, other_callback)(monitor="valloss")] if other_callback else []
        model.fit_model(0.1, 1, [*others, ReportCallback(context, "valloss")], max_epochs=2)

    with pytest.raises(evoarch.UserError, match=r"'valloss'.*Choices: train_loss, val_loss"):
        run_search(train, 5)
    assert trial_ids == [1]


def test_a_key_that_names_another_logged_metric_is_rejected(run_search):
    def train(design, context):
        model.fit_model(0.1, 1, [ReportCallback(context, "val_loss")])

    with pytest.raises(evoarch.UserError, match="monitor='val_loss', but the search's key is"):
        run_search(train, key="train_loss")


def test_the_example(import_file):
    path = Path(import_file("lightning_search").__file__)
    lines = [line for line in path.read_text().splitlines() if "ReportCallback" in line]
    assert len(lines) == 2
    names = runpy.run_path(str(path), run_name="__main__")
    assert names["result"].objective < 0.6
    assert names["best_model"].hparams["rate"] == names["result"].best["rate"]
