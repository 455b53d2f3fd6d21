import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import evoarch

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 14), reason="hydra.main does not start")

APP = """
import os, hydra

@hydra.main(".", "config", version_base=None)
def main(config):
    with open("trained", "a") as log:
        print(repr(config.x), repr(config.name), file=log)
    if len(open("trained").readlines()) == int(os.environ.get("EVOARCH_KILL_AT", 0)):
        os.kill(os.getpid(), 9)
    if config.name == "killed" or (config.name == "killed_once" and not os.path.exists("retry")):
        open("retry" if config.name == "killed_once" else os.devnull, "w").close()
        os.kill(os.getpid(), 9)
    if os.path.exists("outage") or config.name.startswith("bad"):
        raise ValueError(f"simulated failure of {config.name}")
    if config.name == "exits":
        raise SystemExit(1)
    if config.name == "interrupted":
        try:
            os.kill(os.getpid(), 2)
        except KeyboardInterrupt:
            return -1
    loss = (config.x - 0.3) ** 2 + config.offset
    if config.returns == "array":
        import numpy
        return numpy.array([loss, config.x])
    return {"one": loss, "none": None}[config.returns]

main()
"""
CONFIG = {
    "defaults": ["_self_", {"override hydra/sweeper": "evoarch"}],
    "x": 0,
    "name": "a",
    "offset": 0,
    "returns": "one",
}
INTERVAL = "x=interval(0,1)"
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweeper.n_jobs=2"]


@pytest.fixture
def run_app():
    """Return a function that sweeps the application. Its keywords are keys of `hydra.sweeper`."""
    Path("app.py").write_text(APP)
    OmegaConf.save(CONFIG, "config.yaml")

    def run_sweep(*arguments, **options):
        sweeper = {"output": "out", "n_trials": 8} | options
        OmegaConf.save(CONFIG | {"hydra": {"sweeper": sweeper}}, "config.yaml")
        command = [sys.executable, "app.py", "-m", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    return run_sweep


def read_trainings():
    return Path("trained").read_text().splitlines()


@pytest.mark.slow
def test_resumed_sweep_equals_a_direct_search(run_app, search, monkeypatch):
    monkeypatch.setenv("EVOARCH_KILL_AT", "7")
    assert run_app(INTERVAL, n_trials=12).returncode == -9
    assert run_app(INTERVAL, n_trials=12).returncode == 0
    settings = {"direction": "minimize", "budget": {"evaluations": 12}}
    expected = search(lambda d: (d["x"] - 0.3) ** 2, {"x": evoarch.Float(0, 1)}, **settings)
    trials = evoarch.result("out").trials
    assert trials["x"].to_list() == pytest.approx(expected.trials["x"].to_list())
    assert len(read_trainings()) == 13
    changed = run_app(INTERVAL, "offset=1")
    assert changed.returncode and "offset" in changed.stderr and "Traceback" not in changed.stderr


def test_printed_overrides_reproduce_the_best_job(run_app):
    process = run_app(INTERVAL, "name=choice(bad,'a b;c')")
    overrides = process.stdout.partition("The best overrides:")[2].strip().splitlines()[0]
    subprocess.run([sys.executable, "app.py", *shlex.split(overrides)], check=True)
    result = evoarch.result("out")
    assert read_trainings()[-1] == f"{result.best['x']} 'a b;c'"
    assert len(result.trials) == 8 and "ValueError: simulated" in str(result.trials.rows())


@pytest.mark.parametrize(
    "launcher",
    [
        JOBLIB,
        pytest.param(
            ["hydra/launcher=submitit_local", "hydra.sweeper.n_jobs=2"], marks=pytest.mark.slow
        ),
    ],
    ids=["joblib", "submitit"],
)
@pytest.mark.slow
def test_only_a_job_that_is_killed_twice_is_a_failed_trial(run_app, needs, launcher):
    needs("joblib" if launcher is JOBLIB else "submitit")
    process = run_app("name=a,b,killed,killed_once", *launcher)
    assert process.returncode == 0, process.stderr
    states = dict(evoarch.result("out").trials["name", "state"].rows())
    assert states == dict.fromkeys(["a", "b", "killed_once"], "complete") | {"killed": "failed"}
    names = sorted(line.split("'")[1] for line in read_trainings())
    assert names == ["a", "b", "killed", "killed", "killed_once", "killed_once"]


@pytest.mark.slow
def test_array_result_and_keys_of_the_optuna_sweeper(run_app):
    arguments = ["returns=array", "hydra.sweep.dir=sweep", "hydra.sweeper.sampler.seed=4"]
    arguments += ["hydra.sweeper.sampler.n_startup_trials=5"]
    options = {"direction": ["minimize", "minimize"], "study_name": "a", "output": None}
    process = run_app(INTERVAL, *arguments, **options)
    assert "Pareto front" in process.stdout and "study_name is Optuna's" in process.stderr
    result = evoarch.result("sweep/evoarch")
    assert result.settings["seed"] == 4 and result.trials["x"].equals(result.trials["value1"])


def test_grid_sampler_visits_each_point_of_a_logarithmic_range_once(run_app):
    process = run_app("x=tag(log,range(8,41,8))", "hydra/sweeper/sampler=grid")
    assert process.returncode == 0
    assert sorted(int(line.split()[0]) for line in read_trainings()) == [8, 16, 24, 32, 40]


@pytest.mark.slow
def test_interval_excludes_its_end(run_app):
    run_app(INTERVAL, direction="maximize", n_trials=15)
    assert 0.999 < max(float(line.split()[0]) for line in read_trainings()) < 1


def test_search_space_of_the_optuna_sweeper_is_read(run_app):
    search_space = {"x": {"type": "int", "low": 1, "high": 3}, "name": {"type": "categorical"}}
    run_app("name=b", search_space=search_space)
    assert sorted(read_trainings()) == ["1 'b'", "2 'b'", "3 'b'"]


@pytest.mark.slow
def test_secrets_are_not_stored_and_a_changed_fixed_parameter_is_detected(run_app, monkeypatch):
    secret = "dummy_token_value"
    monkeypatch.setenv("API_TOKEN", secret)
    params = {"name": "'${oc.env:API_TOKEN}','bad ${oc.env:API_TOKEN}'", "offset": 1}
    process = run_app("hydra.sweep.dir=out/sweep", params=params)
    assert sorted(read_trainings()) == [f"0 'bad {secret}'", f"0 '{secret}'"]
    assert "simulated failure" in process.stderr and secret not in process.stdout + process.stderr
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    assert "another value of offset" in run_app(params=params | {"offset": 2}).stderr


@pytest.mark.slow
def test_trials_that_failed_in_an_outage_run_again(run_app):
    Path("outage").touch()
    assert "simulated failure" in run_app(INTERVAL, n_trials=3).stderr
    Path("outage").unlink()
    assert run_app(INTERVAL, n_trials=3).returncode == 0
    assert evoarch.result("out").trials["state"].to_list() == ["complete"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([INTERVAL, "returns=none"], "returned nothing"),
        (["x=1"], "nothing to search"),
        ([INTERVAL, "hydra/sweeper/sampler=grid"], "cannot enumerate the interval of x"),
    ],
)
def test_invalid_sweep_is_rejected_without_a_traceback(run_app, arguments, message):
    process = run_app(*arguments)
    assert process.returncode == 1
    assert message in process.stderr and "Traceback" not in process.stderr


def test_other_applications_import_only_the_registration(run_app):
    print_modules = "import sys; print([m for m in sys.modules if '.evoarch' in '.' + m])"
    Path("app.py").write_text(APP + print_modules)
    output = subprocess.check_output([sys.executable, "app.py"], text=True)
    assert output == "['hydra_plugins.evoarch_sweeper']\n"


@pytest.mark.slow
def test_example_application_finds_a_low_loss(needs):
    needs("torch")
    shutil.copytree(Path(__file__).parents[2] / "examples/hydra_app", "app")
    subprocess.run([sys.executable, "app/app.py", "-m"], check=True)
    result = evoarch.result("multirun")
    assert result.objective < 0.4 and set(result.trials["optimizer"]) == {"adam", "sgd"}


@pytest.mark.slow
def test_exiting_and_uncomposable_jobs_fail_and_group_files_are_compared(run_app):
    Path("model").mkdir()
    Path("model/big.yaml").write_text("drop: 0\nwidth: 9")
    Path("model/small.yaml").write_text("width: 1")
    arguments = ["+model=small,big", "model.drop=0,1", "name=a,exits"]
    assert run_app(*arguments).returncode == 0
    trials = evoarch.result("out").trials
    assert len(trials) == 8
    assert trials.filter(state="complete")["model", "name"].rows() == [("big", "a")] * 2
    Path("model/big.yaml").write_text("drop: 0\nwidth: 8")
    assert "width" in run_app(*arguments).stderr


def test_result_after_a_caught_interrupt_is_discarded(run_app):
    assert run_app(INTERVAL, "name=interrupted").returncode
    assert evoarch.result("out").trials["state"].to_list() == ["running"]
