import importlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch
from tests.conftest import PauseEveryStep

DIRECTORY = Path(__file__).parent


class StopSecondTrial(evoarch.Stopping):
    """Stops the second trial at its second step."""

    finished_count = 0

    def should_stop(self, curve):
        return self.finished_count == 1 and len(curve.values) == 2

    def learn(self, curve):
        self.finished_count += 1


@pytest.fixture
def stop_second_trial():
    return StopSecondTrial


@pytest.fixture
def import_file(monkeypatch):
    """Imports a module of this directory, or an example."""
    monkeypatch.syspath_prepend(DIRECTORY)
    monkeypatch.syspath_prepend(DIRECTORY.parents[2] / "examples")
    return importlib.import_module


@pytest.fixture
def run_search():
    """Minimizes over a learning rate. `stopping` may also be "pause" or "second"."""

    def run(train, evaluations=1, stopping="none", output=False, **settings):
        rules = {"pause": PauseEveryStep, "second": StopSecondTrial}
        return evoarch.search(
            train,
            {"rate": evoarch.Float(0.01, 0.1)},
            **{"direction": "minimize", "algorithm": "random_search"} | settings,
            budget={"evaluations": evaluations},
            stopping=rules.get(stopping, stopping),
            output=output,
            quiet=True,
        )

    return run


@pytest.fixture
def get_rows():
    """Returns a result's history and curves without the columns of wall-clock times."""

    def get(result):
        frames = (result.history, result.curves)
        names = ("seconds", "time", "cost", "started", "ended", "folder")
        return [x.drop(c for c in x.columns if c.endswith(names)).to_dicts() for x in frames]

    return get


@pytest.fixture
def torchrun():
    """The start of a command line that runs a script on two ranks, over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [sys.executable, "-m", "torch.distributed.run", *options]


@pytest.fixture(autouse=True)
def loopback_environment(monkeypatch):
    """Also undoes the variables that the trainers set."""
    original = dict(os.environ)
    os.environ.update(
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
    )
    yield
    os.environ.clear()
    os.environ.update(original)


@pytest.fixture
def run_script():
    def run(name, *arguments, launcher=(sys.executable,)):
        command = [*launcher, str(DIRECTORY / name), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
        return done.stdout

    return run
