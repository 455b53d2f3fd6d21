import compileall
import functools
import http.server
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import settings

import evoarch
from evoarch.cli import main
from evoarch.config.registry import get_registry
from evoarch.config.settings import resolve_job

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


class PauseEveryStep(evoarch.Stopping):
    def should_stop(self, curve):
        return False

    def should_pause(self, curve):
        return True

    def select_paused(self, curves):
        return curves[0]


def pytest_configure(config):
    """Where Python writes no bytecode, each of the many subprocesses would compile the source."""
    # Under nohup, SIGINT is ignored, and subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput"):
        for directory in ("evoarch", "plugins"):
            compileall.compile_dir(Path(__file__).parents[1] / directory, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that CI runs again once it has installed the optional packages."""
    for item in items:
        if "needs" in item.fixturenames:
            item.add_marker("optional")


def unavailable(reason):
    """Skip, unless this run is meant to have everything."""
    if os.environ.get("EVOARCH_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts in an empty directory with an empty data store, and unloads its modules."""
    monkeypatch.setenv("EVOARCH_DATA_DIR", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    imported_before = set(sys.modules)
    yield
    for name in sys.modules.keys() - imported_before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(
            str(tmp_path)
        ):
            del sys.modules[name]


@pytest.fixture(scope="session")
def reference_data():
    directory = Path(os.environ.get("EVOARCH_REFERENCE_DATA", SHARED / "data"))
    if not directory.is_dir():
        assert "EVOARCH_REFERENCE_DATA" not in os.environ, f"{directory} is not a directory"
        unavailable("no reference data: set EVOARCH_REFERENCE_DATA")
    return directory


@pytest.fixture(scope="session")
def needs():
    """Imports an optional package: `torch = needs("torch")`."""

    def load(name):
        try:
            return __import__(name)
        except ModuleNotFoundError:
            unavailable(f"{name} is not installed")

    return load


@pytest.fixture(scope="session")
def loopback_only():
    """The prefix of any command that starts Ray, which would contact cloud metadata addresses."""
    wrapper = Path(os.environ.get("EVOARCH_LOOPBACK_ONLY", SHARED / "loopback-only"))
    if not wrapper.is_file():
        unavailable("no wrapper that cuts off the network: set EVOARCH_LOOPBACK_ONLY")
    return [str(wrapper)]


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns what `subprocess.run` would."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def command():
    """The installed command, for tests that need a process of its own."""
    return [str(Path(sys.executable).with_name("evoarch"))]


@pytest.fixture
def search():
    """`evoarch.search`, silent and without files unless an output is named."""
    return functools.partial(evoarch.search, quiet=True, output=False)


@pytest.fixture
def create_toolbox():
    """The batch toolbox that an algorithm would get for some settings."""
    return lambda **settings: resolve_job(settings, needs_budget=False).create_toolbox(0)


@pytest.fixture
def get_cli_error(cli):
    """The message for a bad command line, which must fail cleanly and leave nothing behind."""

    def run(*arguments):
        before = {path for path in Path().rglob("*") if path.is_file()}
        done = cli(*arguments)
        assert done.returncode == 1, done.stdout
        assert "Traceback" not in done.stderr
        assert {p for p in Path().rglob("*") if p.is_file() and p.suffix != ".pyc"} <= before
        return done.stderr

    return run


@pytest.fixture(scope="session")
def filled_store(reference_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOARCH_DATA_DIR", str(directory))
        for name, file in (("nasbench201", "nasbench201"), ("nasbench101", "nasbench101_standin")):
            get_registry().get("data source", name)().import_from(
                reference_data / f"{file}.parquet"
            )
    return directory


@pytest.fixture
def full_data(filled_store, monkeypatch):
    """A store, not to be changed, with test accuracies and the NAS-Bench-101 stand-in."""
    monkeypatch.setenv("EVOARCH_DATA_DIR", str(filled_store))


@pytest.fixture
def wait_until():
    def wait(condition, seconds=90):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, "timed out"
            time.sleep(0.01)

    return wait


@pytest.fixture
def mirror(monkeypatch):
    """Serves a directory on loopback, in place of every download's host."""
    servers = []

    def serve(directory):
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        monkeypatch.setenv("EVOARCH_MIRROR", f"http://127.0.0.1:{server.server_port}")

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
