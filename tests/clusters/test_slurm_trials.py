import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import evoarch

pytestmark = pytest.mark.cluster

SCRIPT = """
import json, os, sys, time
from pathlib import Path
import evoarch, flags

flags.SCALE = 3

def train(design, context):
    with open("starts", "a") as file:
        print(context.id, file=file)
    offset = int(Path("data.txt").read_text()) + int(os.environ.get("NODE_OFFSET", 0))
    checkpoint = context.folder / "epoch"
    context.resume(first := int(checkpoint.read_text()) if checkpoint.exists() else 0)
    for epoch in range(first, 4):
        if epoch == 2:
            Path(f"waiting-{context.id}").touch()
        while epoch == 2 and Path("hold").exists():
            time.sleep(0.05)
        loss = flags.SCALE * design["x"] - epoch + offset
        yield {"loss": loss, "threads": os.environ["OMP_NUM_THREADS"],
               "slurm_job": os.environ.get("SLURM_JOB_ID", "none")}
        checkpoint.write_text(str(epoch + 1))

evoarch.search(train, {"x": range(100)}, direction="minimize", key="loss", cpus=2,
               algorithm="random_search", **json.loads(sys.argv[1]))
"""


@pytest.fixture
def start_search(start_python, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    Path("flags.py").write_text("SCALE = 1")
    Path("data.txt").write_text("0")

    def start_script(trial_count, **settings):
        defaults = {"output": "o", "executor": "slurm", "stopping": "none"}
        defaults["budget"] = {"evaluations": trial_count}
        return start_python(SCRIPT, json.dumps(defaults | settings))

    return start_script


@pytest.fixture
def start_blocked_search(start_search, wait_until):
    """Returns once the trials that fit on the node, at most two, wait after their second step."""

    def start_and_wait(trial_count, **settings):
        Path("hold").touch()
        process, expected = start_search(trial_count, **settings), min(trial_count, 2)
        wait_until(
            lambda: len(list(Path().glob("waiting-*"))) == expected or process.poll() is not None
        )
        assert process.poll() is None, process.stderr.read()
        return process

    return start_and_wait


def list_started_ids():
    return sorted(map(int, Path("starts").read_text().split()))


def count_events(kind):
    return Path("o/journals/run-0.jsonl").read_text().count(f'{{"{kind}"')


def assert_completes(process, trial_count):
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    assert evoarch.result("o").trials["state"].to_list() == ["complete"] * trial_count
    assert len(evoarch.load("o", "curves")) == 4 * trial_count
    history = evoarch.load("o", "history")
    xs = history["genotype"].str.json_path_match("$.x").cast(int)
    assert history["objective"].to_list() == (3 * xs - 3).to_list()
    assert set(history["threads"]) == {"2"}
    assert not list(Path("o").rglob("setup-*"))


@pytest.mark.parametrize(
    ("signal_number", "executor"),
    [(signal.SIGKILL, "slurm"), (signal.SIGKILL, "process"), (signal.SIGINT, "slurm")],
)
def test_a_resumed_search_adopts_running_jobs(
    start_blocked_search, start_search, list_jobs, wait_until, signal_number, executor
):
    first = start_blocked_search(3, workers=3)
    assert set(list_jobs(field="%l")) == {"UNLIMITED"}  # the partition's time limit
    first.send_signal(signal_number)
    messages = first.communicate()[1]
    if signal_number == signal.SIGINT:
        assert "2 trials are still running" in messages and not list_jobs("PENDING")
    second = start_search(3, workers=3, executor=executor)
    wait_until(lambda: count_events("again") == 3)
    Path("hold").unlink()
    assert_completes(second, 3)
    assert list_started_ids() == [1, 2, 3]
    local_count = evoarch.load("o", "history")["slurm_job"].to_list().count("none")
    assert local_count == (executor == "process")


def test_results_from_while_the_search_was_down_are_checked_and_used(
    start_search, list_jobs, wait_until, wrap_command
):
    node_settings = {"slurm": {"setup": "export NODE_OFFSET=0"}}
    Path("flags.py").write_text("SCALE = 3")
    wrap_command("sbatch", 'exec $real --hold "$@"')
    first = start_search(1, **node_settings)
    wait_until(lambda: list(Path().glob("o/slurm/*/*/*_submitted.pkl")))
    first.kill()
    subprocess.run(["scontrol", "release", *list_jobs()], check=True)
    wait_until(lambda: not list_jobs())
    Path("data.txt").write_text("100")
    rejected = start_search(1)
    assert "data.txt" in rejected.communicate()[1] and rejected.returncode == 1
    Path("data.txt").write_text("0")
    wrap_command("squeue", "exit 127")
    assert_completes(start_search(2, executor="process"), 2)
    assert list_started_ids() == [1, 2]


def test_a_new_search_with_the_same_output_cancels_the_old_jobs(
    start_blocked_search, start_search, list_jobs, wait_until
):
    first = start_blocked_search(1)
    first.kill()
    first.wait()
    (old_id,) = list_jobs()
    shutil.rmtree("o")
    second = start_search(1)
    wait_until(lambda: list_started_ids() == [1, 1] and old_id not in list_jobs())
    Path("hold").unlink()
    assert_completes(second, 1)


def test_a_requeued_trial_resumes_and_a_cancelled_one_stops_the_search(
    start_blocked_search, start_search, list_jobs, wait_until, requeue_job
):
    first = start_blocked_search(1)
    requeue_job(*list_jobs())
    wait_until(lambda: list_started_ids() == [1, 1])
    subprocess.run(["scancel", *list_jobs()], check=True)
    assert "was cancelled, so the search has stopped" in first.communicate()[1]
    Path("hold").unlink()
    assert_completes(start_search(1), 1)


def test_a_time_limit_fails_a_trial_only_if_it_has_no_new_step(
    start_blocked_search, list_jobs, wait_until, wrap_command
):
    wrap_command("squeue", '$real "$@" | sed s/CANCELLED/TIMEOUT/')
    process = start_blocked_search(1)
    for expected_ids in ([1], [1, 1]):
        wait_until(lambda expected_ids=expected_ids: list_started_ids() == expected_ids)
        subprocess.run(["scancel", *list_jobs("RUNNING")], check=True)
    process.communicate()
    failures = re.findall(r'"failure": "(\w+)"', Path("o/journals/run-0.jsonl").read_text())
    assert failures == ["infrastructure", "timeout"]


def test_suspended_time_does_not_count_towards_the_timeout(
    start_blocked_search, list_jobs, wait_until
):
    process = start_blocked_search(1, timeout=8)
    subprocess.run(["scontrol", "suspend", *list_jobs()], check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(10)
    Path("hold").unlink()
    subprocess.run(["scontrol", "resume", *list_jobs()], check=True)
    assert_completes(process, 1)


OBJECTIVES = """
def train(design):
    yield from (design["x"] + 1 / step for step in range(1, 6))

def train_ahead(design, context):
    import evoarch.executors.slurm_job
    evoarch.executors.slurm_job.ANSWER_TIMEOUT_SECONDS = 0
    checkpoint = context.folder / "step"
    context.resume(first := int(checkpoint.read_text()) if checkpoint.exists() else 0)
    for step in range(first + 1, 5):
        while step == 3 and '"pause"' not in Path("o/journals/run-0.jsonl").read_text():
            time.sleep(0.05)
        checkpoint.write_text(str(step))
        yield step
"""
ARGUMENTS = ["problem=function", "problem.objective=objectives:evaluate", "output=o", "workers=4"]
ARGUMENTS += ["problem.direction=maximize", "problem.executor=slurm", "budget.evaluations=4"]


@pytest.fixture
def run_search(cli, list_jobs, write_objectives):
    write_objectives(OBJECTIVES)
    return lambda behaviors, *arguments: cli(
        *ARGUMENTS, f"problem.space={{behavior:[{behaviors}]}}", *arguments
    )


def test_failures_are_classified_and_a_killed_trial_runs_again(run_search):
    assert run_search("hang,crash,raise,killed", "problem.timeout=4").returncode == 0
    errors = dict(evoarch.load("o", "history").select("genotype", "error").rows())
    for behavior, cause in {"hang": "Timed out", "crash": "FAILED", "raise": "Zero"}.items():
        assert cause in errors[f'{{"behavior": "{behavior}"}}']
    assert errors['{"behavior": "killed"}'] is None
    failures = re.findall(r'"failure": "(\w+)"', Path("o/journals/run-0.jsonl").read_text())
    assert sorted(failures) == ["error", "error", "infrastructure", "timeout"]


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("partition=nowhere", "nvalid partition"),
        ("cpus_per_task=64", "cannot start job"),
        ("ntasks_per_node=2", "is set by the search"),
        ("partiton=main", "partiton"),
        ("setup=[exit 3]", "had not loaded the objective"),
        ("timeout_min=9", "The licence has expired."),
    ],
)
def test_setup_errors_end_the_search_with_a_message(run_search, parameter, message):
    result = run_search("abort", f"problem.slurm.{parameter}")
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr


def test_transient_errors_of_sbatch_and_squeue_are_retried(run_search, wrap_command):
    """The first job is queued although sbatch fails. The third error is of an unknown kind."""
    wrap_command(
        "sbatch",
        """echo >> sbatch-calls
        case $(wc -l < sbatch-calls) in
          1) $real "$@"; echo 'Socket timed out on send/recv operation' >&2; exit 1;;
          2) echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1;;
          4) echo 'Unexpected message received' >&2; exit 1;;
          *) exec $real "$@";;
        esac""",
    )
    wrap_command(
        "squeue",
        """echo >> squeue-calls
        (( $(wc -l < squeue-calls) % 2 )) || exec $real "$@"
        echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1""",
    )
    result = run_search("a,b")
    assert result.returncode == 0 and "submitted again" in result.stderr
    assert evoarch.load("o", "history")["objective"].to_list() == [1, 1]
    assert len(Path("sbatch-calls").read_text()) == 5 and not count_events("again")


def test_jobs_are_followed_and_cancelled_on_their_cluster(
    run_search, wrap_command, list_jobs, wait_until, monkeypatch
):
    monkeypatch.setattr("evoarch.support.slurm.FILE_DELAY_SECONDS", 0)
    wrap_command("sbatch", 'sed /--clusters=remote/d "$1" | $real | sed "s/$/ on cluster remote/"')
    for name in ("squeue", "scancel"):
        wrap_command(name, '[ "$1" != --clusters=remote ] || { echo CLUSTER: x; $real "${@:2}"; }')
    cluster = "problem.slurm={additional_parameters:{clusters:remote}}"
    assert run_search("a,hang", cluster, "problem.timeout=2").returncode == 0
    assert evoarch.load("o", "history")["error"].drop_nulls().to_list() == ["Timed out after 2 s."]
    assert not count_events("again")
    wait_until(lambda: not list_jobs())


def test_a_search_waits_for_drained_nodes(run_search, wrap_command):
    wrap_command(
        "squeue",
        """echo >> calls
        (( $(wc -l < calls) > 3 )) && exec $real "$@"
        $real "$@" | sed -E 's/[|][A-Z]+[|][^|]*/|PENDING|PartitionNodeLimit/'""",
    )
    result = run_search("a")
    assert result.returncode == 0 and "PartitionNodeLimit" in result.stderr


def test_a_named_gpu_is_requested(search, wrap_command, list_jobs):
    wrap_command("sinfo", "echo gpu:4")
    wrap_command("sbatch", 'cp "$1" script.sh; sed /--gpus-per-node/d "$1" | $real')
    result = search(
        lambda design, context: {"score": 1, "device": context.device},
        {"x": [1]},
        direction="maximize",
        budget={"evaluations": 1},
        output="o",
        executor="slurm",
        devices=["cuda:3"],
    )
    assert "--gpus-per-node=1" in Path("script.sh").read_text()
    assert result.history["device"].to_list() == ["cuda:0"]


def test_trials_stop_early_as_they_do_in_one_process(search, list_jobs, write_objectives):
    write_objectives(OBJECTIVES)
    settings = {"direction": "minimize", "algorithm": "random_search", "budget": {"steps": 30}}
    on_slurm, inline = (
        search(
            "objectives:train", {"x": range(100)}, **settings, executor=name, output=name
        ).trials.select("state", "trial_steps", "objective")
        for name in ("slurm", "inline")
    )
    assert on_slurm.equals(inline) and "stopped" in inline["state"]


def test_a_trial_that_is_paused_late_keeps_its_later_steps(
    search, list_jobs, pausing_rule, write_objectives
):
    write_objectives(OBJECTIVES)
    settings = {"direction": "minimize", "budget": {"evaluations": 1}, "executor": "slurm"}
    search("objectives:train_ahead", {"x": [0]}, **settings, stopping=pausing_rule, output="o")
    assert evoarch.load("o", "curves")["objective"].to_list() == [1, 2, 3, 4]
    assert count_events("again") == 1


def test_a_search_in_a_job_stores_no_secret_and_resumes_in_another_job(
    command, list_jobs, wrap_command, monkeypatch
):
    monkeypatch.setenv("TOKEN", token := "tok-5f0c1e77a9")
    wrap_command("sbatch", 'cp -r o "snapshot-$$"; exec $real "$@"')
    Path("train.sh").write_text('echo "$2 $SLURM_JOB_ID"; [ "$2" = "$COPY" ] && echo loss=$1')
    arguments = ["problem=command", "problem.command='bash train.sh {x} ${oc.env:TOKEN}'"]
    arguments += ["problem.slurm.setup='export COPY=${oc.env:TOKEN}'", "problem.key=loss"]
    arguments += ["problem.space={x:[1,2]}", "problem.direction=minimize", "problem.executor=slurm"]
    for budget in ("budget.evaluations=1", "budget.evaluations=2"):
        subprocess.run(["srun", *command, *arguments, budget, "output=o"], check=True, timeout=240)
    assert sorted(evoarch.load("o", "history")["objective"]) == [1, 2]
    paths = [path for path in Path().rglob("*") if path.is_file()]
    assert any(path.name.startswith("setup-") for path in paths)
    assert [path for path in paths if token.encode() in path.read_bytes()] == []
