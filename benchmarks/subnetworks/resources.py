"""The time to build a candidate, the peak memory, the latency limit and half precision."""

import copy
import dataclasses
import re
import time
from pathlib import Path

import numpy as np
import torch

import evoarch_torch
from benchmarks.subnetworks.quality import print_row, report_model, search_task
from benchmarks.subnetworks.tasks import DEVICE

SAMPLE_COUNT = 1000


def measure_seconds(function):
    """Return the time of one call: CPU time on a CPU, so that other processes matter less."""
    clock = time.perf_counter if DEVICE.type == "cuda" else time.process_time
    start = clock()
    function()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def measure_peak_bytes(function):
    """Return how far the memory rises during a call: on a CPU, Linux's resident set."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - start

    def read_status(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = read_status("VmRSS")
    function()
    return read_status("VmHWM") - start


def measure_build_cost(task, limit_index):
    """Time building against evaluating, and measure the peak memory. Run it before any search."""
    model_bytes = sum(parameter.nbytes for parameter in task.model.parameters())
    task.measure_quality(task.model, task.validation, task.batch_size)
    evaluation_bytes = measure_peak_bytes(
        lambda: task.measure_quality(task.model, task.validation, task.batch_size)
    )
    search_bytes = measure_peak_bytes(
        lambda: search_task(task, limit_index, budget={"evaluations": 3})
    )
    result = task.latest_result
    builder, model = result.job.problem.builder, result.build_model()
    design = result.best | {"refined": False}
    build_seconds = [measure_seconds(lambda: builder.build_model(design)) for _ in range(3)]
    sample_count = 16 if task.is_language else SAMPLE_COUNT  # extrapolated to 1,000 sequences
    seconds = measure_seconds(lambda: task.measure_quality(model, task.training, sample_count))
    print_row(
        method="cost",
        build_seconds=np.median(build_seconds),
        evaluation_seconds=seconds * SAMPLE_COUNT / sample_count,
        model_mb=model_bytes / 1e6,
        statistics_mb=builder.supernet.byte_count / 1e6,
        evaluation_peak_mb=(model_bytes + evaluation_bytes) / 1e6,
        search_peak_mb=(model_bytes + search_bytes) / 1e6,
    )


@torch.no_grad()
def measure_latency_limit(task, _):
    """Search at 50% of the latency, and time the result independently of the search."""
    batch = task.training[0][: 2048 if DEVICE.type == "cuda" else 64]
    result = evoarch_torch.search_subnetwork(
        task.model,
        lambda model: task.measure_quality(model, task.validation, SAMPLE_COUNT)["loss"],
        example_inputs=batch,
        calibration_data=task.list_batches(task.training),
        direction="minimize",
        limits={"latency": "50%"},
        budget={"evaluations": task.evaluation_count},
        output=False,
        quiet=True,
    )
    model = result.build_model()
    seconds = [
        [measure_seconds(lambda timed=timed: timed(batch)) for timed in (model, task.model)]
        for _ in range(50)
    ]
    small, full = np.median(seconds, axis=0)
    reported = result.best_run["latency_fraction"]
    report_model(task, "latency", model, False, measured=small / full, reported=reported)


def measure_half_precision(task, limit_index):
    """Search the model in bfloat16 and in float16."""
    task = dataclasses.replace(task, model=copy.deepcopy(task.model))
    weights = {name: value.clone() for name, value in task.model.state_dict().items()}
    data = (task.training, task.validation, task.test)
    for dtype in (torch.bfloat16, torch.float16):
        task.model.to(dtype).load_state_dict(weights)
        if not task.is_language:
            task.training, task.validation, task.test = ((x.to(dtype), y) for x, y in data)
        result = search_task(task, limit_index, budget={"evaluations": task.evaluation_count})
        report_model(task, str(dtype), result.build_model(), False, genes=len(result.best))
