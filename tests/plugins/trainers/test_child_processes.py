"""Reports from a trial's child processes. These need no PyTorch."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import evoarch
from evoarch.training.channel import Endpoint, Server

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def run_forked(*functions):
    processes = [multiprocessing.get_context("fork").Process(target=x) for x in functions]
    for method in ("start", "join"):
        for process in processes:
            getattr(process, method)()


@pytest.mark.parametrize("executor", ["inline", "process"])
def test_forked_ranks_report_once_and_stop_together(run_search, executor):
    def train(design, context):
        def run_rank(rank):
            os.environ["RANK"] = str(rank)
            try:
                for step in range(1, 5):
                    context.report(step + 100 * rank)
            except evoarch.Stopped:
                (context.folder / f"rank-{rank}-stopped-at-{step}").touch()

        run_forked(lambda: run_rank(1), lambda: run_rank(0))

    result = run_search(train, 2, "second", output="search", executor=executor)
    assert result.history["trial_state"].to_list() == ["complete", "stopped"]
    assert result.curves["objective"].to_list() == [1, 2, 3, 4, 1, 2]
    names = sorted(path.name for path in result.folder.rglob("rank-*"))
    assert names == ["rank-0-stopped-at-2", "rank-1-stopped-at-2"]


def test_a_pickled_context_reports_until_its_trial_ends(run_search):
    pickles, os.environ["RANK"] = [], "3"  # as a cluster may set it for the whole job

    def train(design, context):
        context.report(3.0)
        pickles.append(pickle.dumps(context))
        code = "import pickle, sys; pickle.load(sys.stdin.buffer).report(2.0)"
        subprocess.run([sys.executable, "-c", code], input=pickles[0], check=True)

    assert run_search(train).curves["objective"].to_list() == [3, 2]
    with pytest.raises(evoarch.UserError, match="its trial has ended"):
        pickle.loads(pickles[0]).report(1.0)


def test_a_trial_without_children_opens_no_channel(run_search, monkeypatch):
    for name in ("lightning", "pytorch_lightning"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    thread_counts, initial_count = [], threading.active_count()

    def train(design):
        thread_counts.append(threading.active_count())
        return 0.0

    run_search(train, 3)
    assert max(thread_counts[1:]) <= initial_count and "EVOARCH_CHANNEL" not in os.environ


def test_a_client_with_another_key_is_not_served():
    served = []
    server = Server(served.append)
    with pytest.raises(multiprocessing.AuthenticationError):
        Endpoint(server.endpoint.address, "another key").connect()
    server.close()
    assert not served


def test_a_rank_that_raises_stopped_stops_the_trial(run_search, needs):
    torch = needs("torch")

    def train(design, context):
        def run_rank(rank):
            context.report(1.0)
            if context.id == 1:
                raise evoarch.Stopped("diverged")
            try:
                raise evoarch.Stopped
            finally:
                raise ValueError("in the clean-up")

        if context.id == 3:
            return 1.0
        return torch.multiprocessing.start_processes(run_rank, start_method="fork")

    history = run_search(train, 3).history
    assert history["trial_state"].to_list() == ["stopped", "failed", "complete"]


def test_a_timeout_kills_a_child_that_has_left_the_process_group(run_search, wait_until):
    def train(design, context):
        if context.id == 1:
            child = subprocess.Popen(["sleep", "100"], start_new_session=True)
            Path("child").write_text(str(child.pid))
            time.sleep(100)
        return 1.0

    def has_exited():
        try:
            return psutil.Process(int(Path("child").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert "Timed out" in run_search(train, 2, timeout=0.5).history["error"][0]
    wait_until(has_exited, 10)
