import os
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch
from evoarch.executors import devices
from evoarch.executors.devices import CUDA_VARIABLE, HIP_VARIABLE, THREAD_VARIABLES, assign_devices

# In the format of NVIDIA's MIG guide.
NVIDIA_LISTING = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a)
  MIG 3g.20gb     Device  0: (UUID: MIG-b)
  MIG 3g.20gb     Device  1: (UUID: MIG-c)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-d)
"""


@pytest.fixture(autouse=True)
def hide_real_gpus(monkeypatch, tmp_path):
    for name in (CUDA_VARIABLE, HIP_VARIABLE, "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")
    install_program("nvidia-smi", "exit 6")


def install_program(name, code):
    Path(name).write_text(f"#!/bin/sh\n{code}")
    Path(name).chmod(0o755)


def list_assignments(worker_count, gpus_per_worker=None):
    assigned = assign_devices([], worker_count, gpus_per_worker)
    return [device.environment.get(CUDA_VARIABLE) or device.name for device in assigned]


@pytest.mark.parametrize(
    ("visible", "gpus_per_worker", "expected"),
    [
        ("4,5", None, ["4", "5", "4"]),
        ("0,1,2,3", None, ["0,2", "1,3"]),
        ("0,1,2,3", 1, ["0", "1"]),
        ("0,1,2,3", 2, ["0,2", "1,3"]),
        ("0,1", 0.5, ["0", "1", "0", "1"]),
        ("0,1", 0, ["cpu"]),
        ("0,2,-1,1", None, ["0,2"]),
        ("MIG-b,MIG-c", None, ["MIG-b"]),
        *((text, None, ["cpu", "cpu"]) for text in ("", "-1", "-1,0", "none", "NoDevFiles")),
    ],
)
def test_visible_gpus_are_assigned_round_robin(monkeypatch, visible, gpus_per_worker, expected):
    monkeypatch.setenv(CUDA_VARIABLE, visible)
    assert list_assignments(len(expected), gpus_per_worker) == expected


@pytest.mark.parametrize(("gpus_per_worker", "capacity"), [(2, 1), (1, 3), (0.4, 6)])
def test_too_many_workers_for_the_gpus_are_rejected(monkeypatch, gpus_per_worker, capacity):
    monkeypatch.setenv(CUDA_VARIABLE, "0,1,2")
    with pytest.raises(evoarch.UserError, match=f"hold {capacity} trials at once"):
        list_assignments(capacity + 1, gpus_per_worker)


def test_mig_instances_replace_their_gpu():
    install_program("nvidia-smi", f"cat <<END\n{NVIDIA_LISTING}END")
    assert list_assignments(3) == ["MIG-b", "MIG-c", "GPU-d"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("echo Driver/library version mismatch; exit 18", "version mismatch"),
        ("echo Unknown Error >&2; exit 255", "Unknown Error"),
        ("exec sleep 600", "timed out"),
    ],
)
def test_a_failing_nvidia_smi_is_an_error_unless_devices_are_set(monkeypatch, code, message):
    install_program("nvidia-smi", code)
    if "sleep" in code:
        monkeypatch.setattr(devices, "QUERY_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(evoarch.UserError, match=rf"(?s){message}.*problem.devices=\[cpu\]"):
        list_assignments(1)
    assert assign_devices(["cpu"], 1)[0].name == list_assignments(1, 0)[0] == "cpu"


def test_a_missing_driver_is_an_error_only_on_a_machine_with_a_gpu(capsys):
    install_program("nvidia-smi", "echo no driver; exit 9")
    assert list_assignments(1) == ["cpu"] and "no driver" in capsys.readouterr().err
    Path("pci/0000:01:00.0").mkdir(parents=True)
    Path("pci/0000:01:00.0/vendor").write_text("0x10de\n")
    with pytest.raises(evoarch.UserError, match="no driver"):
        list_assignments(1)


def test_the_working_gpus_are_used_if_one_has_failed():
    install_program("nvidia-smi", "echo 'GPU 0: A100 (UUID: GPU-a)'; echo GPU is lost; exit 15")
    assert list_assignments(2) == ["GPU-a", "GPU-a"]


@pytest.mark.parametrize(
    ("program", "listing"),
    [
        ("rocm-smi", "GPU[0]\t: Device ID: 0x74a1\nGPU[0]\t: GUID: 7\nGPU[1]\t: Device ID: 0x74a1"),
        ("amd-smi", "GPU: 0\n    BDF: 0000:0c:00.0\n\nGPU: 1\n    BDF: 0000:22:00.0"),
    ],
)
def test_amd_gpus_are_detected(program, listing):
    install_program(program, f"cat <<END\n{listing}\nEND")
    assert list_assignments(3) == ["0", "1", "0"]


def test_the_variables_of_rocm_are_honoured(monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5,6")
    assert list_assignments(3) == ["0", "1", "2"]
    monkeypatch.setenv(HIP_VARIABLE, "2,0")
    assert [device.environment[HIP_VARIABLE] for device in assign_devices([], 2)] == ["2", "0"]


def test_apple_silicon_gets_mps(monkeypatch):
    monkeypatch.setenv(CUDA_VARIABLE, "")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert list_assignments(2) == ["mps", "mps"]


@pytest.mark.parametrize(
    ("variables", "settings", "expected"),
    [
        ({"OMP_NUM_THREADS": "5"}, {}, "5 None None"),
        ({"MKL_NUM_THREADS": "5"}, {}, "1 1 5"),
        ({"OMP_NUM_THREADS": "5"}, {"cpus": 3}, "3 3 3"),
    ],
)
def test_thread_limits_follow_the_environment_and_the_affinity(
    search, monkeypatch, variables, settings, expected
):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    result = search(
        lambda _: {"score": 1, "limits": " ".join(str(os.getenv(n)) for n in THREAD_VARIABLES)},
        {"x": [1]},
        direction="maximize",
        budget={"evaluations": 1},
        executor="process",
        **settings,
    )
    assert result.history["limits"][0] == expected


@pytest.mark.slow
def test_parallel_jobs_of_a_sweep_get_different_gpus(command):
    Path("train.py").write_text(
        "import os, pathlib, time\n"
        "def loss(design):\n"
        "    pathlib.Path(f'on-{os.getpid()}-{os.environ[\"CUDA_VISIBLE_DEVICES\"]}').touch()\n"
        "    while len(list(pathlib.Path().glob('on-*'))) < 2:\n"
        "        time.sleep(0.01)\n"
        "    return 1"
    )
    arguments = ["-m", "problem=function", "problem.objective=train:loss", "problem.space={x:[1]}"]
    arguments += ["problem.direction=minimize", "budget.evaluations=1", "seed=0,1"]
    arguments += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    subprocess.run([*command, *arguments], env=os.environ | {CUDA_VARIABLE: "3,8"}, check=True)
    assert sorted(path.name[-1] for path in Path().glob("on-*")) == ["3", "8"]


def test_without_process_groups_one_worker_is_inline_and_timeouts_work(search, monkeypatch):
    """As on Windows."""
    for module in ("support.processes", "executors.factory"):
        monkeypatch.setattr(f"evoarch.{module}.HAS_GROUPS", False)
    Path("sleeper.py").write_text(
        "import os, time\ndef get_pid(design):\n    time.sleep(design['x'])\n    return os.getpid()"
    )
    settings = {"direction": "maximize", "budget": {"evaluations": 2}}
    assert search("sleeper:get_pid", {"x": [0]}, **settings).runs["objective"][0] == os.getpid()
    result = search("sleeper:get_pid", {"x": [0, 600]}, **settings, workers=2, timeout=0.5)
    assert result.history["error"].drop_nulls().to_list() == ["Timed out after 0.5 s."]
