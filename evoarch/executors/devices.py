"""Assigns this machine's GPUs and cores to workers."""

import itertools
import logging
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from evoarch.errors import UserError

logger = logging.getLogger(__name__)

CUDA_VARIABLE, HIP_VARIABLE = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
"""ROCm reads both, and prefers the second. Its indices count within `ROCR_VISIBLE_DEVICES`."""

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
QUERY_TIMEOUT_SECONDS = 30
PCI_DEVICES = Path("/sys/bus/pci/devices")

_NVIDIA_SMI_NO_DEVICE, _NVIDIA_SMI_NO_DRIVER = 6, (9, 12)
"""Exit codes: the process has access to no GPU; the driver or its library is missing."""


class Device(NamedTuple):
    """A worker's device, and the environment variables that hide the other GPUs from it."""

    name: str
    environment: dict[str, str]


def assign_devices(
    names: list[str], worker_count: int, gpus_per_worker: float | None = None
) -> list[Device]:
    """Assign `names` round-robin, or else the visible GPUs, by default all of them."""
    if names:
        if gpus_per_worker is not None:
            raise UserError("Set problem.devices or problem.gpus, not both.")
        return [Device(names[index % len(names)], {}) for index in range(worker_count)]
    if gpus_per_worker == 0:
        return [Device("cpu", _build_gpu_environment([]))] * worker_count
    gpus = get_visible_gpus()
    if gpus_per_worker:
        workers_per_gpu = int(1 / gpus_per_worker)
        capacity = len(gpus) * workers_per_gpu or int(len(gpus) / gpus_per_worker)
        if capacity < worker_count:
            raise UserError(
                f"With problem.gpus={gpus_per_worker:g}, the {len(gpus)} visible GPUs hold "
                f"{capacity} trials at once, not workers={worker_count}. Lower one of them."
            )
    if not gpus:
        is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
        return [Device("mps" if is_apple_silicon else "cpu", {})] * worker_count
    return [
        Device("cuda", select_worker_gpus(gpus, index, worker_count, gpus_per_worker))
        for index in range(worker_count)
    ]


def select_worker_gpus(
    gpus: list[str], index: int, worker_count: int, gpus_per_worker: float | None = None
) -> dict[str, str]:
    """Return the environment variables that give worker `index` its subset of `gpus`."""
    max_count = math.ceil(gpus_per_worker) if gpus_per_worker else None
    subset = gpus[index % len(gpus) :: worker_count][:max_count]
    has_mig_instance = any(gpu.startswith("MIG-") for gpu in subset)  # a process can use only one
    return _build_gpu_environment(subset[:1] if has_mig_instance else subset)


def get_visible_gpus() -> list[str]:
    """Return the ids of the NVIDIA or AMD GPUs that this process may use.

    Raises:
        UserError: If the machine has GPUs, but the driver cannot list them.
    """
    if (value := os.environ.get(HIP_VARIABLE, os.environ.get(CUDA_VARIABLE))) is not None:
        return _parse_gpu_list(value)
    if (value := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        return list(map(str, range(len(_parse_gpu_list(value)))))
    return _list_nvidia_gpus() or _list_amd_gpus()


def is_gpu(device_name: str) -> bool:
    return device_name.partition(":")[0] == "cuda"


def to_allocated_device(name: str, gpu_count: float | None) -> str:
    """Renumber `cuda:N` for a process to which a cluster shows only its `gpu_count` GPUs."""
    match = re.fullmatch(r"cuda:(\d+)", name)
    return f"cuda:{int(match[1]) % math.ceil(gpu_count)}" if match and gpu_count else name


def get_thread_limits(worker_count: int, cpus: float | None) -> dict[str, str]:
    """Return a worker's thread variables. A library's own variable overrides OpenMP's."""
    if cpus:
        return dict.fromkeys(THREAD_VARIABLES, str(math.ceil(cpus)))
    if os.environ.get(THREAD_VARIABLES[0]):
        return {}
    import joblib

    count = max(joblib.cpu_count() // worker_count, 1)  # within the affinity and the cgroup's quota
    return {name: str(count) for name in THREAD_VARIABLES if not os.environ.get(name)}


def _build_gpu_environment(gpus: list[str]) -> dict[str, str]:
    return dict.fromkeys({CUDA_VARIABLE, *os.environ.keys() & {HIP_VARIABLE}}, ",".join(gpus))


def _parse_gpu_list(value: str) -> list[str]:
    """Read up to the first entry that names no device, as CUDA does."""
    entries = (entry.strip() for entry in value.split(","))
    return list(itertools.takewhile(re.compile(r"\d+|(GPU|MIG)-\S+").fullmatch, entries))


def _list_nvidia_gpus() -> list[str]:
    exit_code, output = _run_query("nvidia-smi", "-L")
    # A GPU's line is followed by those of its MIG instances, which replace it.
    cards = [re.findall(r"UUID: ([^)\s]+)", card) for card in output.split("\nGPU ")]
    gpus = [gpu for card in cards for gpu in card[1:] or card]
    if exit_code and exit_code != _NVIDIA_SMI_NO_DEVICE:
        # Machines without GPUs often have nvidia-smi, and no driver.
        vendors = [path.read_text().strip() for path in PCI_DEVICES.glob("*/vendor")]
        if not gpus and (exit_code not in _NVIDIA_SMI_NO_DRIVER or "0x10de" in vendors):
            raise UserError(
                f"nvidia-smi -L failed, so the GPUs are unknown: {output}\nRepair the driver, list "
                f"the GPUs in {CUDA_VARIABLE}, or set problem.devices=[cpu] to use none."
            )
        logger.warning("nvidia-smi -L failed, and lists %d GPUs: %s", len(gpus), output)
    return gpus


def _list_amd_gpus() -> list[str]:
    command = ("rocm-smi", "--showid") if shutil.which("rocm-smi") else ("amd-smi", "list")
    exit_code, output = _run_query(*command)
    gpus = list(dict.fromkeys(re.findall(r"^GPU(?:\[|: )(\d+)", output, re.MULTILINE)))
    if exit_code:
        logger.warning("%s failed, and lists %d GPUs: %s", command[0], len(gpus), output)
    return gpus


def _run_query(*command: str) -> tuple[int, str]:
    """Return the exit code and output of `command`. One that is not installed lists nothing."""
    if not shutil.which(command[0]):
        return 0, ""
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=QUERY_TIMEOUT_SECONDS
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        return 1, str(error)
    return result.returncode, (result.stdout + result.stderr).strip()
