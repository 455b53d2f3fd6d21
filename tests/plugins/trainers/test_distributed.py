"""Data-parallel trainings on two ranks, with Gloo. See `distributed_search.py` for the trials."""

import json
import shlex
from pathlib import Path

import psutil
import pytest

import evoarch

EXPECTED_ROWS = [("complete", 3), ("stopped", 2), ("stopped", 1), ("failed", 1), ("complete", 3)]


def check_search(trial_count=5, process_count=1):
    result = evoarch.result("search")
    history = result.history
    assert history.select("trial_state", "trial_steps").rows() == EXPECTED_ROWS[:trial_count]
    assert Path("results.txt").read_text().split() == [str(result.objective)] * process_count
    for rank in (0, 1):
        lines = Path(f"steps-{rank}.txt").read_text().splitlines()
        assert [line for line in lines if line[0] in "12"] == ["1 1", "1 2", "1 3", "2 1", "2 2"]
    if trial_count == 5:
        assert "ValueError: a bad batch" in history["error"][3]
        assert [line for line in lines if line[0] == "5"] == ["5 1", "5 2", "5 3"]
        curves = result.curves["objective"].to_list()
        assert curves[-3:] == curves[:3]  # a paused trial equals an undisturbed one
        assert history["objective"][0] == history["objective"][4] == min(curves[:3])
    assert not list_running_scripts()


def list_running_scripts():
    processes = psutil.process_iter(["cwd", "pid"])
    return [x for x in processes if x.info["cwd"] == str(Path.cwd()) and x != psutil.Process()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        ("ddp_fork", {}),
        ("ddp", {}),
        ("ddp", {"executor": "process", "budget": {"evaluations": 2}}),
        ("ddp_spawn", {"budget": {"evaluations": 2}}),
    ],
    ids=str,
)
def test_lightning_starts_the_ranks(needs, run_script, strategy, settings):
    needs("lightning")
    run_script("distributed_search.py", strategy, json.dumps(settings))
    check_search(settings.get("budget", {}).get("evaluations", 5))


@pytest.mark.slow
@pytest.mark.parametrize("training", ["ddp", "transformers", "pytorch"])
def test_torchrun_starts_the_search(needs, run_script, torchrun, training):
    needs({"ddp": "lightning", "transformers": "accelerate", "pytorch": "torch"}[training])
    run_script("distributed_search.py", training, launcher=torchrun)
    check_search(process_count=2)


@pytest.mark.slow
def test_a_search_under_torchrun_is_extended(needs, run_script, torchrun):
    needs("torch")
    for count in (1, 2):
        Path("results.txt").write_text("")
        settings = json.dumps({"budget": {"evaluations": count}})
        run_script("distributed_search.py", "pytorch", settings, launcher=torchrun)
    check_search(2, process_count=2)


RANK_SCRIPT = """
import os, time
marker = "completed-" + os.environ["RANK"]
for step in range(1, 4):
    if os.environ["RANK"] == "0":
        print(f"epoch {step} loss={1 / step}")
    time.sleep(600 if step == 2 and os.path.exists(marker) else 0)
open(marker, "w").close()
"""


@pytest.mark.slow
def test_the_search_starts_torchrun_and_a_stop_ends_its_ranks(needs, torchrun, stop_second_trial):
    needs("torch")
    Path("ranks.py").write_text(RANK_SCRIPT)
    problem = {
        "name": "command",
        "command": shlex.join([*torchrun, "ranks.py"]) + " {rate}",
        "space": {"rate": evoarch.Float(0, 1)},
        "key": "loss",
        "direction": "minimize",
    }
    settings = {"budget": {"evaluations": 2}, "output": False, "quiet": True}
    history = evoarch.search(problem=problem, stopping=stop_second_trial, **settings).history
    assert history.select("trial_state", "trial_steps").rows() == EXPECTED_ROWS[:2]
    assert not list_running_scripts()
