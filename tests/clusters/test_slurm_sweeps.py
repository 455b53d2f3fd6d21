import signal
import subprocess
from pathlib import Path

import pytest

import evoarch

pytestmark = pytest.mark.cluster

TRAIN = """
import os, time
from pathlib import Path

def compute_loss(design, context):
    job = os.environ["SLURM_JOB_ID"]
    if context.id == 3:
        Path(f"waiting-{job}").touch()
        while Path("hold").exists():
            time.sleep(0.05)
    with open("finished", "a") as file:
        print(context.seed, file=file)
    return design["x"]
"""
ARGUMENTS = ["-m", "problem=function", "problem.objective=train:compute_loss", "output=s"]
ARGUMENTS += ["problem.direction=minimize", "problem.space={x:{int:[0,99]}}"]
ARGUMENTS += ["budget.evaluations=5", "algorithm=random_search", "hydra/launcher=submitit_slurm"]


@pytest.fixture
def start_sweep(start_python):
    Path("train.py").write_text(TRAIN)
    code = "import sys; from evoarch.cli import main; sys.exit(main(sys.argv[1:]))"
    return lambda *arguments: start_python(code, *ARGUMENTS, *arguments)


@pytest.fixture
def start_blocked_sweep(start_sweep, wait_until):
    def start_and_wait(*arguments):
        Path("hold").touch()
        process = start_sweep(*arguments)
        wait_until(lambda: len(list(Path().glob("waiting-*"))) == 2 or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        return process

    return start_and_wait


def assert_each_trial_ran_once(job_count):
    seeds = Path("finished").read_text().split()
    assert len(seeds) == len(set(seeds)) == 5 * job_count
    assert evoarch.load("s", "history")["objective"].count() == 5 * job_count
    assert "This report is partial" not in Path("s/report/index.html").read_text()


@pytest.mark.parametrize("executor", ["inline", "process"])
def test_requeued_jobs_resume_and_store_no_secret(
    start_blocked_sweep, list_jobs, requeue_job, monkeypatch, executor
):
    monkeypatch.setenv("TOKEN", token := "tok-5f0c1e77a9")
    setup = "hydra.launcher.setup=['export COPY=${oc.env:TOKEN}']"
    process = start_blocked_sweep("seed=0,1", f"problem.executor={executor}", setup)
    signalled_id, preempted_id = list_jobs()
    requeue_job(signalled_id, ["scancel", "--signal=USR2"])
    requeue_job(preempted_id)
    Path("hold").unlink()
    messages = process.communicate()[1]
    assert "FAILED" not in messages and process.returncode == 0, messages
    assert_each_trial_ran_once(2)
    paths = [path for path in Path("s").rglob("*") if path.is_file()]
    assert [path for path in paths if token.encode() in path.read_bytes()] == []


def test_cancelled_and_timed_out_jobs_do_not_affect_the_others(
    start_blocked_sweep, start_sweep, list_jobs, wait_until
):
    arguments = ["seed=0,1,2", "hydra.launcher.timeout_min=5"]
    process = start_blocked_sweep(*arguments)
    cancelled_id, timed_out_id = list_jobs()
    subprocess.run(["scancel", cancelled_id], check=True)
    subprocess.run(["scancel", "--signal=USR2", timed_out_id], check=True)
    wait_until(lambda: not {cancelled_id, timed_out_id}.intersection(list_jobs()))
    Path("hold").unlink()
    messages = process.communicate()[1]
    assert "2 of 3 jobs failed" in messages and "Traceback" not in messages
    assert "Submitted 2 jobs" in messages and "Submitted 1 jobs" in messages  # MaxArraySize is 2
    assert start_sweep(*arguments).wait() == 0
    assert_each_trial_ran_once(3)


def test_submission_is_retried_and_ctrl_c_cancels_queued_jobs(start_sweep, list_jobs, wrap_command):
    wrap_command(
        "sbatch",
        '[ -e failed ] && exec $real "$@"\n'
        "touch failed; echo 'Unable to contact slurm controller (connect failure)' >&2; exit 1",
    )
    process = start_sweep("seed=0,1", "+hydra.launcher.additional_parameters.begin=now+1hour")
    assert any("Submitted 2 jobs" in line for line in process.stderr) and len(list_jobs()) == 2
    process.send_signal(signal.SIGINT)
    assert "output=s to" in process.communicate()[1]
    assert not list_jobs() and Path("s/sweep.json").exists()


def test_a_wrong_partition_gets_a_message(start_sweep):
    messages = start_sweep("seed=0,1", "hydra.launcher.partition=nowhere").communicate()[1]
    assert "nvalid partition" in messages and "Traceback" not in messages
    assert not Path("s").exists()
