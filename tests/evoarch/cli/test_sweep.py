import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import evoarch

PLUGIN = """
import os, sys
from pathlib import Path
from dataclasses import dataclass
import evoarch

@dataclass
class Fresh(evoarch.Mutation):
    behavior: str = "succeed"

    def __call__(self, genotypes, rng):
        is_first_attempt = not Path(self.behavior).exists()
        if self.behavior == "kill" or (self.behavior == "kill_once" and is_first_attempt):
            Path(self.behavior).touch()
            os.kill(os.getpid(), 9)
        if self.behavior == "exit":
            sys.exit(3)
        return self.space.sample(len(genotypes) // (self.behavior != "crash"), rng)

@evoarch.hookimpl
def evoarch_register_operators():
    return {"fresh": Fresh}
"""
SHORT_SWEEP = ["-m", "budget.evaluations=12", "repeats=3"]


@pytest.fixture
def skip_report(monkeypatch):
    monkeypatch.setattr("evoarch.cli.sweep.build_report", lambda *_: None)


def load_history(directory):
    return evoarch.load(directory, "history").drop("job")


def get_job_mtimes(directory):
    return {
        job.parent.name: job.stat().st_mtime_ns for job in Path(directory).glob("*/runs.parquet")
    }


@pytest.mark.slow
def test_extended_sweep_reuses_finished_jobs(cli, skip_report):
    arguments = [*SHORT_SWEEP, "algorithm=random_search,one_plus_one", "output=s"]
    cli(*arguments)
    before = get_job_mtimes("s")
    assert sorted(name[:-9] for name in before) == [
        "algorithm=one_plus_one",
        "algorithm=random_search",
    ]
    assert cli(*arguments, "cache=true,false").returncode == 0
    assert cli(*SHORT_SWEEP, "algorithm=nsga2", "output=s").returncode == 0
    assert len(get_job_mtimes("s")) == 5 and before.items() <= get_job_mtimes("s").items()
    assert "seed: was 0, is now 1" in cli(*arguments, "seed=1").stderr
    assert cli(*arguments, "budget.evaluations=14", "repeats=4").returncode == 0
    assert len(get_job_mtimes("s")) == 5 and len(evoarch.load("s").filter(evaluations=14)) == 8


def test_failed_job_does_not_affect_other_jobs(cli):
    Path("mine.py").write_text(PLUGIN)
    process = cli(
        *SHORT_SWEEP,
        "plugins=mine.py",
        "algorithm=one_plus_one",
        "mutation=fresh",
        "mutation.behavior=crash,exit,succeed",
        "output=s",
    )
    assert process.returncode == 1
    for expected in (
        "2 of 3 jobs failed",
        "behavior=crash",
        "ZeroDivisionError",
        "behavior=exit",
        "SystemExit",
    ):
        assert expected in process.stderr
    assert evoarch.load("s")["mutation.behavior"].to_list() == ["succeed"] * 3
    assert "This report is partial" in Path("s/report/index.html").read_text()


def test_user_experiment_can_name_a_local_plugin(cli, skip_report):
    Path("mine.py").write_text(PLUGIN)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/user.yaml").write_text(
        "# @package _global_\nplugins: [mine.py]\nalgorithm: {name: one_plus_one}\n"
        "budget: {evaluations: 5}\n"
        "hydra: {sweeper: {params: {mutation: 'fresh,deap.tools.mutUniformInt', "
        "problem.dataset: 'cifar10,cifar100'}}}"
    )
    process = cli("experiment=user", "--config-dir", "conf", "problem.dataset=cifar100", "output=s")
    assert process.stderr.count("done in") == 2
    assert set(evoarch.load("s")["mutation"]) == {"fresh", "deap.tools.mutUniformInt"}


def test_job_directory_names_are_sanitized(cli, skip_report):
    Path("d").mkdir()
    names = ["é {x}.csv", "d/../" + "long" * 50 + ".csv"]
    for index, name in enumerate(names):
        Path(name).write_text(f"x,y\n1,{index}\n")
    arguments = [
        "problem=table",
        "problem.genes=[x]",
        "problem.objective=y",
        "problem.direction=maximize",
    ]
    assert (
        cli(*SHORT_SWEEP, *arguments, f"problem.path={','.join(names)}", "output=s").returncode == 0
    )
    assert len(get_job_mtimes("s")) == 2 and all(
        len(name) < 120 and name.isascii() for name in get_job_mtimes("s")
    )


@pytest.mark.parametrize(
    "launcher",
    [
        "joblib",
        pytest.param("submitit_local", marks=pytest.mark.slow),
        pytest.param("ray", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_every_launcher_gives_the_same_rows(launcher, cli, command, skip_report, request, needs):
    if launcher == "ray" and sys.version_info >= (3, 14):
        pytest.skip("Hydra's Ray launcher does not install")
    needs({"joblib": "joblib", "submitit_local": "submitit", "ray": "ray"}[launcher])
    prefix = request.getfixturevalue("loopback_only") if launcher == "ray" else []
    Path("mine.py").write_text(PLUGIN)
    arguments = [
        *SHORT_SWEEP,
        "plugins=mine.py",
        "algorithm=regularized_evolution",
        "mutation=fresh,bitwise",
    ]
    cli(*arguments, "output=basic")
    subprocess.run(
        [*prefix, *command, *arguments, f"hydra/launcher={launcher}", "output=other"], check=True
    )
    assert load_history("other").equals(load_history("basic"))
    assert Path("other/report/index.html").exists()


LONG_SWEEP = ["-m", "algorithm=nsga2", "budget.evaluations=60", "repeats=150", "seed=0,1,2,3,4,5"]


@pytest.mark.slow
def test_a_sweep_killed_twenty_times_ends_with_the_same_rows(cli, command, skip_report, wait_until):
    start = time.monotonic()
    cli(*LONG_SWEEP, "output=uninterrupted")
    job_seconds, rng = (time.monotonic() - start) / 6, random.Random(0)
    state = Path("killed/multirun.yaml")
    for _ in range(20):
        state.unlink(missing_ok=True)
        with subprocess.Popen(
            [*command, *LONG_SWEEP, "output=killed"], stderr=subprocess.DEVNULL
        ) as process:
            wait_until(state.exists)
            time.sleep(rng.uniform(0, 2.5 * job_seconds))
            process.kill()
    assert cli(*LONG_SWEEP, "output=killed").returncode == 0
    assert load_history("killed").equals(load_history("uninterrupted"))


@pytest.mark.parametrize("parallel", ["workers=2", "hydra/launcher=joblib"])
@pytest.mark.slow
def test_sigint_keeps_finished_results_and_stops_workers(command, wait_until, parallel):
    arguments = [
        *command,
        "-m",
        "algorithm=nsga2",
        "repeats=1000000",
        "seed=0,1",
        "output=s",
        parallel,
    ]
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True)

    def has_group_exited():
        listing = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True)
        return not any(
            g == str(process.pid) and "Z" not in s for g, s in map(str.split, listing.splitlines())
        )

    try:
        wait_until(lambda: any(Path("s").glob("*/checkpoints/*.runs.parquet")))
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate(timeout=30)[1]
        wait_until(has_group_exited, 30)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert (
        process.returncode == 130
        and "output=s to continue" in message
        and "Traceback" not in message
    )
    assert len(evoarch.load("s")) > 0


@pytest.mark.parametrize(
    ("experiment", "count", "arguments"),
    [
        ("nasbench201_comparison", 21, ["budget.evaluations=7"]),
        ("nasbench101_comparison", 5, ["budget.evaluations=60"]),
        ("fa_ablation", 4, ["budget.evaluations=60", "problem=nasbench101"]),
        ("bayesian_ablation", 6, ["budget.evaluations=7"]),
        ("uniform_runtime", 24, []),
        ("guided_ablation", 8, ["budget.evaluations=7"]),
        ("nas_comparison", 10, ["budget.evaluations=4", "problem=nasbench101"]),
        ("nas_comparison", 13, ["budget.evaluations=4", "algorithm=random_search"]),
    ],
)
@pytest.mark.slow
def test_shipped_experiments_run(cli, full_data, skip_report, experiment, count, arguments):
    assert (
        cli("-m", f"experiment={experiment}", "repeats=1", "output=s", *arguments).returncode == 0
    )
    assert len(evoarch.load("s").drop("job").unique()) == count


def test_starting_workers_exit_when_the_sweep_is_killed(command, wait_until):
    arguments = ["-m", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    with subprocess.Popen([*command, *arguments]) as process:
        list_children = psutil.Process(process.pid).children
        wait_until(lambda: sum("Loky" in str(child.cmdline()) for child in list_children()) == 2)
        children = list_children()
        process.kill()

    def has_exited(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_exited, children)), 30)


@pytest.mark.parametrize(
    "launcher", ["joblib", pytest.param("submitit_local", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_killed_worker_fails_only_a_job_that_is_killed_twice(cli, skip_report, needs, launcher):
    needs(launcher.removesuffix("_local"))
    Path("mine.py").write_text(PLUGIN)
    arguments = [*SHORT_SWEEP, "plugins=mine.py", "algorithm=one_plus_one", "mutation=fresh"]
    arguments += ["mutation.behavior=kill_once,succeed,kill", f"hydra/launcher={launcher}"]
    if launcher == "joblib":
        arguments.append("hydra.launcher.n_jobs=2")
    process = cli(*arguments, "output=s")
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert "1 of 3 jobs failed.\n\n  mutation.behavior=kill\n" in process.stderr
    assert set(evoarch.load("s")["mutation.behavior"]) == {"kill_once", "succeed"}
