"""Signals, lost workers and outages are not charged to designs."""

import contextlib
import errno
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest

import evoarch
from evoarch.errors import AbortSearch, FailureKind, ProcessKilled, TrialError
from evoarch.executors.inline import InlineExecutor
from evoarch.training import outcome_of

SPACE = {"x": evoarch.Float(0, 1)}


@pytest.fixture
def run_search(search):
    def run_search(function, evaluations=5, **settings):
        settings = {"algorithm": "random_search", "output": "o", "direction": "minimize"} | settings
        return search(function, SPACE, budget={"evaluations": evaluations}, **settings)

    return run_search


def suppress_signal(number):
    with contextlib.suppress(BaseException):
        signal.signal(number, signal.default_int_handler)
        signal.raise_signal(number)


def handle_signal(number):
    signal.signal(number, lambda *_: None)
    signal.raise_signal(number)


def exit_on_signal(number):
    signal.signal(number, lambda *_: sys.exit(1))
    signal.raise_signal(number)


@pytest.mark.parametrize(
    ("send_signal", "number"),
    [
        (suppress_signal, signal.SIGINT),
        (handle_signal, signal.SIGUSR1),
        (exit_on_signal, signal.SIGTERM),
    ],
)
def test_a_signal_ends_the_search_and_its_trial_runs_again(run_search, send_signal, number):
    def objective(design, context):
        if context.id == 3 and not Path("signalled").exists():
            Path("signalled").touch()
            send_signal(number)
            return -1
        return design["x"]

    previous_handler = signal.getsignal(number)
    try:
        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
            run_search(objective)
    finally:
        signal.signal(number, previous_handler)
    assert evoarch.load("o", "history")["id"].to_list() == [1, 2]
    history = run_search(objective).history
    assert history["id"].to_list() == [1, 2, 3, 4, 5] and (history["objective"] >= 0).all()
    assert not history["error"].count()


def test_a_child_that_is_signalled_before_the_search_is_no_failure():
    Path("script.py").write_text(
        "import evoarch, os, subprocess\n"
        "def train(design):\n"
        "    subprocess.Popen(['sh', '-c', f'sleep 0.3; kill {os.getpid()}'])\n"
        "    subprocess.run(['sh', '-c', 'kill $$'], check=True)\n"
        "evoarch.search(train, {'x': [1]}, direction='minimize', budget={'evaluations': 1}, "
        "output='o')"
    )
    assert subprocess.run([sys.executable, "script.py"]).returncode == -signal.SIGTERM
    assert '"done"' not in Path("o/journals/run-0.jsonl").read_text()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_terminating_a_child_process_does_not_stop_the_search(run_search):
    def objective(design):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(9,))
        child.start()
        child.terminate()
        child.join(0.2)
        child.kill()
        return design["x"]

    previous_handler = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        assert run_search(objective).history["objective"].count() == 5
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def test_an_outage_stops_the_search_and_its_designs_are_tried_again(run_search):
    def objective(design, context):
        if context.id > 10 and Path("down").exists():
            raise FileNotFoundError("train.npy")
        return design["x"]

    Path("down").touch()
    with pytest.raises(evoarch.UserError, match=r"(?s)10 trainings in a row failed.*train.npy"):
        run_search(objective, 100)
    stopped = evoarch.load("o", "history")
    assert (len(stopped), stopped["error"].count()) == (20, 10)
    Path("down").unlink()
    history = run_search(objective, 100).history
    assert history["objective"].count() == 100
    assert history["genotype"].head(20).equals(stopped["genotype"])


@pytest.mark.parametrize("error", [MemoryError, ValueError])
def test_failures_caused_by_designs_abort_no_repeat(run_search, error):
    def objective(design):
        if design["x"] > 0.25:
            raise error
        return design["x"]

    runs = run_search(objective, 8, repeats=30).runs
    assert runs["evaluations"].to_list() == [8] * 30 and 0 < runs["objective"].null_count() < 9


def test_each_resumption_progresses_when_few_designs_succeed(run_search):
    def objective(design, context):
        return design["x"] / (context.id > 30)

    with pytest.raises(evoarch.UserError, match="first 20 trainings all failed"):
        run_search(objective, 50)
    assert run_search(objective, 50).history["objective"].count() == 20


def test_a_result_is_kept_if_the_function_closed_its_output(run_search):
    history = run_search(
        lambda design: sys.stdout.close() or design["x"], executor="process"
    ).history
    assert history["objective"].count() == 5


@pytest.fixture
def no_grace_period(monkeypatch):
    monkeypatch.setattr("evoarch.training.execution.SIGNAL_GRACE_SECONDS", 0)


def read_failure_kinds():
    events = map(json.loads, Path("o/journals/run-0.jsonl").read_text().strip().split("\n"))
    return [event["failure"] for event in events if "failure" in event]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_changes_no_row(run_search, no_grace_period, number):
    def objective(design, context):
        if context.id == 3 and not (context.folder / "killed").exists():
            (context.folder / "killed").touch()
            signal.raise_signal(number)
        return design["x"]

    history = run_search(objective, executor="process").history
    expected = run_search(lambda design: design["x"], output=False).history
    assert history["objective"].equals(expected["objective"])
    assert read_failure_kinds() == ["infrastructure"]


@pytest.mark.parametrize(
    ("error", "kinds"),
    [
        (ProcessKilled("killed", signal.SIGKILL), ["infrastructure", "out_of_memory"]),
        (subprocess.CalledProcessError(143, "train"), ["infrastructure"] * 4),
        (subprocess.CalledProcessError(15, "train"), ["error"]),
        (ProcessKilled("crashed", signal.SIGSEGV), ["error"]),
    ],
)
def test_a_trial_whose_child_always_dies_fails_in_the_end(
    run_search, no_grace_period, error, kinds
):
    def objective(design, context):
        if context.id == 2:
            raise error
        return design["x"]

    history = run_search(objective).history
    assert history["objective"].is_null().to_list() == [False, True, False, False, False]
    assert read_failure_kinds() == kinds


@pytest.mark.parametrize(
    ("returned", "kind"),
    [
        (MemoryError(), FailureKind.OUT_OF_MEMORY),
        (type("OutOfMemoryError", (RuntimeError,), {})(), FailureKind.OUT_OF_MEMORY),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), FailureKind.OUT_OF_MEMORY),
        (OSError(errno.ESTALE, "Stale file handle"), FailureKind.INFRASTRUCTURE),
        (subprocess.TimeoutExpired("train", 5), FailureKind.TIMEOUT),
        (TrialError("node lost", FailureKind.INFRASTRUCTURE), FailureKind.INFRASTRUCTURE),
        (ValueError("Timed out after reading"), FailureKind.ERROR),
        (float("nan"), FailureKind.NAN),
        ("0.5", FailureKind.ERROR),
        (0.5, None),
    ],
)
def test_failures_are_classified(returned, kind):
    assert outcome_of(returned, 0, ["score"]).failure is kind


def test_a_trial_lost_to_the_infrastructure_runs_again_on_resuming(run_search):
    def objective(design, context):
        attempts = context.folder / "attempts"
        with attempts.open("a") as file:
            file.write("x")
        if context.id == 2 and attempts.stat().st_size <= 4:
            raise OSError(errno.ESTALE, "Stale file handle")
        return design["x"]

    assert run_search(objective).history["error"].count() == 1
    assert run_search(objective, 6).history["objective"].count() == 6


def test_abort_search_ends_at_the_first_trial_which_runs_again(run_search):
    def objective(design, context):
        if not (context.folder / "aborted").exists() and context.id == 1:
            (context.folder / "aborted").touch()
            raise AbortSearch("set the metric")
        return design["x"]

    with pytest.raises(evoarch.UserError, match="set the metric"):
        run_search(objective)
    assert run_search(objective).history["objective"].count() == 5


def test_an_unusable_gpu_context_fails_only_the_trial_that_caused_it(run_search, monkeypatch):
    monkeypatch.setattr(InlineExecutor, "gpu_context_is_lost", False)

    def objective(design, context):
        marker = Path(f"poisoned-{os.getpid()}")
        if context.id == 2:
            marker.touch()
        if marker.exists():
            raise RuntimeError("CUDA error: device-side assert triggered")
        return design["x"]

    history = run_search(objective, output=False).history
    assert history["objective"].is_null().to_list() == [False, True, False, False, False]


@pytest.mark.parametrize("error", [MemoryError, evoarch.Stopped])
def test_a_model_is_freed_before_the_next_trial(run_search, error):
    class Model:
        pass

    models, live_counts = weakref.WeakSet(), []

    def objective(design, context):
        live_counts.append(len(models))
        models.add(model := Model())
        if context.id in (2, 3, 4):
            model.owner = model if error is MemoryError else None
            raise error
        return design["x"]

    run_search(objective, output=False)
    assert live_counts == [0] * 5
