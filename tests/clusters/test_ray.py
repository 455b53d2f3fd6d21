import os
import re
import tempfile
import threading
from pathlib import Path

import pytest

import evoarch

pytestmark = pytest.mark.cluster

OBJECTIVES = """
def describe_resources(design, context):
    gpus, threads = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ["OMP_NUM_THREADS"]
    return {"loss": design["x"], "resources": f"{context.device} {gpus} {threads}"}

def train(design):
    offset = int(Path("data.txt").read_text()) + len(os.environ.get("SEARCH_ONLY", ""))
    yield from (offset + design["x"] + 1 / step for step in range(1, 11))

def train_until_paused(design, context):
    checkpoint = context.folder / "step"
    context.resume(first := int(checkpoint.read_text()) if checkpoint.exists() else 0)
    for step in range(first + 1, 5):
        checkpoint.write_text(str(step))
        yield {"loss": design["x"] + step, "first": first}

def train_with_checkpoints(design, context):
    import ray
    is_on_lost_node = ray.get_runtime_context().get_node_id() == Path("node").read_text()
    checkpoint = context.folder / "epoch"
    context.resume(first := int(checkpoint.read_text()) if checkpoint.exists() else 0)
    for epoch in range(first, 3):
        if epoch == 1 and is_on_lost_node:
            Path("blocked").touch()
            time.sleep(600)
        while epoch == 1 and not Path("blocked").exists():
            time.sleep(0.05)
        yield {"loss": design["x"] - epoch, "first": first}
        checkpoint.write_text(str(epoch + 1))
"""


@pytest.fixture(scope="module")
def cluster(isolated_network, needs):
    """One node with two cores and two pretended GPUs, shared by all tests."""
    ray = needs("ray")
    from ray.cluster_utils import Cluster

    # A cluster leaves its address in RAY_TMPDIR, where any later `ray.init` would find it.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", directory)
        patch.setenv("RAY_worker_niceness", "0")  # on a busy machine, they would hardly run
        patch.delenv("OMP_NUM_THREADS", raising=False)
        resources = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 10**8}
        started = Cluster(
            initialize_head=True, head_node_args=resources | {"include_dashboard": False}
        )
        ray.init(started.address)
        yield started
        ray.shutdown()
        started.shutdown()


@pytest.fixture
def run_search(cluster, search, wait_until, write_objectives):
    import ray

    wait_until(lambda: ray.available_resources().get("GPU") == 2)
    write_objectives(OBJECTIVES)
    Path("data.txt").write_text("0")

    def search_on_ray(function, space=None, **settings):
        defaults = {"direction": "minimize", "budget": {"evaluations": 2}, "executor": "ray"}
        settings = defaults | {"output": "o"} | settings
        return search(f"objectives:{function}", space or {"x": range(99)}, **settings)

    return search_on_ray


@pytest.fixture
def occupied_gpu(run_search, wait_until):
    """The index of a GPU that another actor holds."""
    import ray

    @ray.remote(num_gpus=1, num_cpus=0)
    class Occupant:
        def get_gpu(self):
            return int(os.environ["CUDA_VISIBLE_DEVICES"])

    actor = Occupant.remote()
    index = ray.get(actor.get_gpu.remote())
    wait_until(lambda: ray.available_resources().get("GPU") == 1)
    yield index
    ray.kill(actor)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cuda {} 1"),
        ({"cpus": 2, "gpus": 1}, "cuda {} 2"),
        ({"devices": ["cuda:0", "cuda:1"]}, "cuda:0 {} 1"),
    ],
)
def test_trials_use_the_free_gpu(run_search, occupied_gpu, settings, expected):
    result = run_search("describe_resources", workers=2, key="loss", **settings)
    assert result.history["resources"].to_list() == [expected.format(1 - occupied_gpu)] * 2


def test_the_timeout_ends_a_search_that_gets_no_gpu(run_search, monkeypatch, capsys):
    monkeypatch.setattr("evoarch.executors.ray.SCHEDULING_SECONDS", 0)
    with pytest.raises(evoarch.UserError, match=r"within problem\.timeout"):
        run_search("describe_resources", gpus=3, timeout=0.5)
    assert "Waiting for a Ray node with 1 CPUs and 3 GPUs" in capsys.readouterr().err


def test_failures_are_classified_and_a_killed_trial_runs_again(run_search):
    space = {"behavior": ["hang", "crash", "killed", "diverge", "raise"]}
    settings = {"budget": {"evaluations": 9}, "workers": 2, "timeout": 5, "devices": ["tpu"]}
    result = run_search("evaluate", space, **settings)
    errors = dict(result.history.select("genotype", "error").rows())
    causes = {"hang": "Timed out", "crash": "died", "diverge": "not a number", "raise": "Zero"}
    for behavior, cause in causes.items():
        assert cause in errors[f'{{"behavior": "{behavior}"}}']
    assert result.best == {"behavior": "killed"}
    assert (result.best_folder / "weights").read_text() == "tpu"
    failures = re.findall(r'"failure": "(\w+)"', Path("o/journals/run-0.jsonl").read_text())
    assert sorted(failures) == [*["error"] * 2, *["infrastructure"] * 2, "nan", "timeout"]


def test_abort_search_ends_the_search_with_its_message(run_search):
    with pytest.raises(evoarch.UserError, match=r"^The licence has expired\.$"):
        run_search("evaluate", {"behavior": ["abort"]})


def test_trials_stop_early_as_they_do_in_one_process(run_search):
    settings = {"budget": {"steps": 80}, "algorithm": "random_search"}
    on_ray, inline = (
        run_search("train", **settings, executor=name, output=name).history["trial_steps"].to_list()
        for name in ("ray", "inline")
    )
    assert on_ray == inline and min(inline) < 10


def test_a_paused_trial_resumes_from_its_checkpoint(run_search, pausing_rule):
    result = run_search("train_until_paused", key="loss", stopping=pausing_rule)
    assert result.history["trial_steps"].to_list() == [4, 4]
    assert result.history["first"].to_list() == [2, 2]


def test_resuming_rejects_a_changed_data_file_and_nothing_else(run_search, monkeypatch):
    monkeypatch.setenv("SEARCH_ONLY", "the nodes do not have this variable")
    run_search("train")
    assert len(run_search("train", budget={"evaluations": 3}).history) == 3
    Path("data.txt").write_text("100")
    with pytest.raises(evoarch.UserError, match=r"data\.txt"):
        run_search("train", budget={"evaluations": 4})


def test_a_trial_whose_node_dies_resumes_on_another(cluster, run_search, wait_until):
    node = cluster.add_node(num_cpus=2, num_gpus=0, object_store_memory=10**8)
    Path("node").write_text(node.node_id)

    def remove_node():
        wait_until(Path("blocked").absolute().exists)
        cluster.remove_node(node, allow_graceful=False)

    threading.Thread(target=remove_node, daemon=True).start()
    settings = {"workers": 2, "cpus": 2, "gpus": 0, "key": "loss", "stopping": "none"}
    result = run_search("train_with_checkpoints", **settings)
    assert result.trials["state"].to_list() == ["complete"] * 2
    assert sorted(result.history["first"]) == [0, 1]
    assert len(evoarch.load("o", "curves")) == 6
