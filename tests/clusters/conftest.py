"""These tests start Ray and reconfigure Slurm, so they need a network namespace of their own."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch
from evoarch.support import slurm

QUEUE_POLL_SECONDS = 0.3
FAST_POLLING = f"import evoarch.support.slurm as s; s.QUEUE_POLL_SECONDS = {QUEUE_POLL_SECONDS}"


FAILING_OBJECTIVE = """
import os, signal, time
from pathlib import Path
import evoarch.errors

def evaluate(design, context):
    behavior = design["behavior"]
    if behavior == "hang":
        time.sleep(600)
    if behavior == "crash":
        os._exit(7)
    if behavior == "killed" and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if behavior == "abort":
        raise evoarch.errors.AbortSearch("The licence has expired.")
    (context.folder / "weights").write_text(context.device)
    return float("nan") if behavior == "diverge" else 1 / (behavior != "raise")
"""


@pytest.fixture
def write_objectives():
    """Writes `objectives.py`, with `FAILING_OBJECTIVE` and further code."""
    return lambda code="": Path("objectives.py").write_text(FAILING_OBJECTIVE + code)


def require_condition(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("EVOARCH_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def isolated_network():
    interfaces = [name for _, name in socket.if_nameindex()]
    require_condition(interfaces == ["lo"], "pytest must run with no network beyond loopback")


@pytest.fixture(scope="session")
def slurm_cluster(isolated_network):
    require_condition("SLURM_CONF" in os.environ, "pytest must run beside a Slurm of one node")
    with Path(os.environ["SLURM_CONF"]).open("a") as file:
        file.write("MaxArraySize=2\nKillWait=3\n")
        file.write("SchedulerParameters=batch_sched_delay=0,sched_interval=1\n")
    subprocess.run(["scontrol", "reconfigure"], check=True)


@pytest.fixture
def list_jobs(slurm_cluster, wait_until, monkeypatch):
    """Lists a field of the jobs in the queue, which is emptied after the test."""
    monkeypatch.setattr(slurm, "QUEUE_POLL_SECONDS", QUEUE_POLL_SECONDS)
    squeue, scancel = shutil.which("squeue"), shutil.which("scancel")

    def run_squeue(states="PENDING,RUNNING,SUSPENDED,COMPLETING", field="%i"):
        command = [squeue, "-h", "-r", "-o", field, "-t", states]
        return subprocess.check_output(command, text=True).split()

    yield run_squeue
    subprocess.run([scancel, "--partition", "main"], check=True)
    wait_until(lambda: not run_squeue())


@pytest.fixture
def start_python(list_jobs):
    """Starts Python code that polls Slurm quickly, and kills its process after the test."""
    processes = []

    def start_process(code, *arguments):
        Path("script.py").write_text(f"{FAST_POLLING}\n{code}")
        command = [sys.executable, "script.py", *map(str, arguments)]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


@pytest.fixture
def pausing_rule():
    class PauseOnce(evoarch.Stopping):
        def should_stop(self, curve):
            return False

        def should_pause(self, curve):
            return len(curve.values) == 2

        def select_paused(self, curves):
            return curves[0]

    return PauseOnce


@pytest.fixture
def wrap_command(monkeypatch, tmp_path):
    """Replaces a command by a shell script, in which `$real` is the original."""
    original_path = os.environ["PATH"]
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{original_path}")

    def install_wrapper(name, code):
        path = tmp_path / "bin" / name
        path.write_text(f"#!/bin/bash\nreal={shutil.which(name, path=original_path)}\n{code}")
        path.chmod(0o755)

    return install_wrapper


@pytest.fixture
def requeue_job(list_jobs, wait_until):
    """Requeues a job as pre-emption does, but without Slurm's delay of two minutes."""

    def requeue(job_id, command=("scontrol", "requeue")):
        subprocess.run([*command, job_id], check=True)
        wait_until(lambda: job_id in list_jobs("PENDING"))
        # slurmd rejects a job that starts in the second in which it was killed.
        subprocess.run(["scontrol", "update", f"jobid={job_id}", "StartTime=now+2"], check=True)

    return requeue
