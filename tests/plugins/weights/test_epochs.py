"""`iterate_epochs` and `load_model` in real searches of a tiny regression network."""

import itertools
import random
import resource
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import evoarch
import evoarch_torch
from tests.conftest import PauseEveryStep

EPOCHS = 5
SPACE = {"widths": evoarch.Repeat(evoarch.Int(4, 12), 1, 3), "rate": evoarch.Float(0.01, 0.1)}
PBT = {"algorithm": "population_based_training", "budget": {"steps": 4 * EPOCHS}}

pytestmark = pytest.mark.usefixtures("torch")


def build_model(design):
    from torch import nn

    layers = []
    for sizes in itertools.pairwise([3, *design["widths"]]):
        layers += [nn.Linear(*sizes), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Linear(design["widths"][-1], 1))


def compute_loss(model, inputs=None):
    import torch

    inputs = torch.linspace(-9, 9, 48).sin().view(16, 3) if inputs is None else inputs
    return (model(inputs)[:, 0] - inputs.abs().sum(1)).square().mean()


class Training:
    """Uses every random number generator, and steps its scheduler after the report."""

    def __init__(self, interrupt_probability=0, on_start=None, **options):
        self.epochs, self._options, self._on_start = [], options, on_start
        self._interrupt_probability, self._rng = interrupt_probability, random.Random(1)

    def __call__(self, design, context):
        import torch

        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        model = build_model(design)
        optimizer = torch.optim.Adam(model.parameters(), design["rate"])
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "rng": rng}
        if self._on_start:
            self._on_start(context)
        for epoch in evoarch_torch.iterate_epochs(
            context, EPOCHS, generator=generator, **objects, **self._options
        ):
            assert optimizer.param_groups[0]["lr"] == pytest.approx(design["rate"] * 0.9**epoch)
            scale = random.random() + np.random.rand() + rng.random()  # noqa: NPY002
            optimizer.zero_grad()
            compute_loss(model.train(), scale * torch.randn(8, 3, generator=generator)).backward()
            optimizer.step()
            if self._rng.random() < self._interrupt_probability:
                raise KeyboardInterrupt
            self.epochs.append((context.id, epoch))
            yield compute_loss(model.eval())
            scheduler.step()


@pytest.fixture
def run_search(search):
    settings = {"direction": "minimize", "budget": {"evaluations": 4}, "ignore_edits": True}
    return lambda train, **more: search(train, SPACE, **settings | more)


def assert_loads_best(result, source=None):
    model = evoarch_torch.load_model(build_model(result.best), source or result)
    assert compute_loss(model).item() == result.objective


@pytest.mark.parametrize(
    ("options", "settings"),
    [({}, {}), ({"inherit": True, "keep_best": True}, {}), ({"keep_best": True}, PBT)],
)
def test_an_interrupted_search_equals_an_undisturbed_one(run_search, options, settings):
    expected = run_search(undisturbed := Training(**options), **settings)
    training, result = Training(0.2, **options), None
    for attempt_count in itertools.count(1):  # noqa: B007
        with suppress(KeyboardInterrupt):
            result = run_search(training, output="o", **settings)
            break
    assert attempt_count > 3 and training.epochs == undisturbed.epochs
    assert result.curves.equals(expected.curves)
    assert result.history.drop("cost").equals(expected.history.drop("cost"))
    assert_loads_best(result)


@pytest.mark.parametrize("in_background", [False, True])
def test_a_paused_trial_equals_an_undisturbed_one(run_search, monkeypatch, in_background):
    if in_background:
        monkeypatch.setattr("evoarch_torch.weights.writer.MIN_BACKGROUND_BYTES", 0)
    expected = run_search(undisturbed := Training(), stopping="none")
    starts = []
    result = run_search(training := Training(on_start=starts.append), stopping=PauseEveryStep)
    assert result.curves.equals(expected.curves) and training.epochs == undisturbed.epochs
    assert len(starts) == 4 * EPOCHS


def test_a_report_that_was_lost_after_its_checkpoint_is_sent_again(run_search):
    expected = run_search(undisturbed := Training())
    with pytest.raises(KeyboardInterrupt):
        run_search(training := Training(0.1), output="o")
    journal = Path("o/journals/run-0.jsonl")
    kept, _, last_line = journal.read_text().rpartition("\n")
    assert last_line.startswith('{"report"')
    journal.write_text(kept)
    training._interrupt_probability = 0
    assert run_search(training, output="o").curves.equals(expected.curves)
    assert training.epochs == undisturbed.epochs


def test_a_clone_with_unchanged_settings_continues_exactly(run_search):
    result = run_search(Training(), **PBT, **{"algorithm.replaced": 0}, output="o")
    assert len(result.schedule) == 1 and result.best_run["parent_id"]
    assert result.retrain(top=1, seeds=1, quiet=True)["mean"][0] == result.objective


def test_a_population_can_mutate_the_architecture(run_search):
    result = run_search(Training(), **PBT, **{"algorithm.genes": ["widths"]}, output="o")
    assert result.history["error"].is_null().all() and result.history["genotype"].n_unique() > 4
    assert_loads_best(result)


@pytest.mark.parametrize(
    ("keep_best", "last_epoch", "returns", "expected"),
    [(True, 9, False, 0.1), (True, 2, True, 0.1), (False, 9, False, 0.43), (False, 2, True, 0.2)],
)
def test_the_loaded_weights_earned_the_score(
    torch, run_search, keep_best, last_epoch, returns, expected
):
    def train(design, context):
        model = torch.nn.PReLU()
        for epoch in evoarch_torch.iterate_epochs(context, 4, model=model, keep_best=keep_best):
            model.weight.data.fill_([0.5, 0.1, 0.2, 0.43][epoch])
            context.report(model.weight.item())
            if epoch == last_epoch:
                break
        return model.weight.item() if returns else None

    result = run_search(train, output="o", budget={"evaluations": 1})
    loaded = evoarch_torch.load_model(torch.nn.PReLU(), "o")
    assert result.objective == loaded.weight.item() == pytest.approx(expected)
    assert len(result.curves) == min(last_epoch + 1, 4)


def test_inheritance_keeps_few_checkpoints_and_every_user_file(run_search):
    training = Training(inherit=True, on_start=lambda context: (context.folder / "my.pt").touch())
    result = run_search(training, output="o", budget={"evaluations": 14})
    assert (
        result.history["parent_id"].null_count() == 1 and result.best_run["lineage_steps"] > EPOCHS
    )
    assert len(list(Path("o").rglob("evoarch-checkpoints"))) == 5
    assert len(list(Path("o").rglob("my.pt"))) == 14
    assert_loads_best(result, result.front.row(0, named=True))
    table = result.retrain(top=1, seeds=1, quiet=True)
    assert table["mean"][0] > result.objective


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit_weights(path, edit):
    import torch

    content = torch.load(path)
    torch.save(content | {"weights": dict(map(edit, content["weights"].items()))}, path)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: shutil.rmtree(path.parents[1]), "is missing"),
        (truncate_file, "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: edit_weights(path, lambda item: (item[0], item[1] * np.nan)), "diverged"),
        (lambda path: edit_weights(path, lambda item: ("other" + item[0], item[1])), "no tensor"),
    ],
)
def test_an_unusable_parent_gives_a_trial_from_scratch(run_search, capsys, damage, reason):
    expected = run_search(Training(), budget={"evaluations": 2}).history
    run_search(Training(inherit=True), output="o", budget={"evaluations": 1})
    damage(next(Path("o").rglob("weights.pt")))
    history = run_search(Training(inherit=True), output="o", budget={"evaluations": 2}).history
    assert history["objective"].equals(expected["objective"]) and reason in capsys.readouterr().err
    assert history["parent_id"].is_null().all() and history["lineage_steps"][1] == EPOCHS


def test_a_damaged_checkpoint_restarts_its_trial(run_search):
    expected = run_search(Training()).curves
    with pytest.raises(KeyboardInterrupt):
        run_search(Training(0.1), output="o")
    truncate_file(max(Path("o").rglob("state.pt")))
    assert run_search(Training(), output="o").curves.equals(expected)


def test_a_clone_without_its_parents_checkpoint_fails_alone(run_search):
    def delete_parent(context):
        if context.id == 7:
            shutil.rmtree(context.parent_folder)

    result = run_search(Training(on_start=delete_parent), output="o", **PBT)
    (error,) = result.history["error"].drop_nulls()
    assert "cannot continue its parent" in error and "state.pt is missing" in error
    assert_loads_best(result)


@pytest.mark.parametrize("in_background", [False, True])
def test_a_failed_write_ends_the_search_and_loses_nothing(run_search, monkeypatch, in_background):
    # The modules that other tests have loaded would take the journal past the limit too.
    monkeypatch.setattr("evoarch.identity.dependencies.DependencyRecorder.collect", lambda _: {})
    if in_background:
        monkeypatch.setattr("evoarch_torch.weights.writer.MIN_BACKGROUND_BYTES", 0)

    def limit_file_size(context):
        if context.id == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))

    expected, limits = run_search(Training()).curves, resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    try:
        with pytest.raises(evoarch.UserError, match=r"state\.pt could not be written"):
            run_search(Training(on_start=limit_file_size), output="o")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run_search(Training(), output="o").curves.equals(expected)


def test_loading_explains_what_is_wrong(torch, run_search):
    with pytest.raises(evoarch.UserError, match="output directory"):
        evoarch_torch.load_model(torch.nn.ReLU(), run_search(Training(), budget={"evaluations": 1}))
    result = run_search(Training(), output="o", budget={"evaluations": 1})
    with pytest.raises(evoarch.UserError, match="another design"):
        evoarch_torch.load_model(torch.nn.Linear(1, 1), result)
    truncate_file(next(Path("o").rglob("weights.pt")))
    with pytest.raises(evoarch.UserError, match="is damaged"):
        evoarch_torch.load_model(build_model(result.best), result)


def test_an_object_that_cannot_be_saved_is_rejected(run_search):
    with pytest.raises(evoarch.UserError, match="cannot save inherits=True"):
        run_search(Training(inherits=True), budget={"evaluations": 20})


def test_describe_model_counts_without_memory_and_resumes_with_another_batch(torch, run_search):
    def create_describe():
        return evoarch_torch.describe_model(
            build_model, torch.rand(2, 3) + random.SystemRandom().random()
        )

    weight_count = 3 * 10**6 + 10**12 + 10**6
    expected = {"params": weight_count + 2 * 10**6 + 1, "macs": 2 * weight_count}
    assert create_describe()({"widths": [10**6, 10**6]}) == expected
    for count in (1, 2):
        settings = {"limits": {"macs": 80}, "budget": {"evaluations": count}, "ignore_edits": False}
        result = run_search(lambda design: 0, describe=create_describe(), output="o", **settings)
    assert len(result.history) == 2 and result.history["macs"].max() <= 80


def test_describe_model_runs_a_model_that_reads_values(torch):
    class Branching(torch.nn.LazyLinear):
        cls_to_become = None

        def forward(self, inputs):
            return super().forward(inputs) if inputs.sum().item() >= 0 else inputs

    describe = evoarch_torch.describe_model(lambda design: Branching(4), torch.ones(1, 3))
    assert describe({}) == {"params": 16, "macs": 12}
