"""`python -m benchmarks.subnetworks MODEL MEASUREMENT...` prints one JSON line for each figure."""

import argparse

import torch

from benchmarks.subnetworks import quality, resources, tasks

MEASUREMENTS = {
    "search": quality.measure_search,
    "random": quality.measure_random_search,
    "baselines": quality.measure_baselines,
    "depth": quality.measure_depth_search,
    "cost": resources.measure_build_cost,
    "latency": resources.measure_latency_limit,
    "half": resources.measure_half_precision,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=tasks.MODEL_NAMES)
parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
parser.add_argument(
    "--limits", type=int, nargs="+", choices=(0, 1), default=(0, 1), help="0 is the looser"
)
parser.add_argument("--evaluations", type=int, default=200, help="the budget of each search")
arguments = parser.parse_args()

torch.set_float32_matmul_precision("high" if tasks.DEVICE.type == "cuda" else "highest")
task = tasks.load_task(arguments.model)
task.evaluation_count = arguments.evaluations
for name in arguments.measurements:
    for limit_index in arguments.limits:
        quality.print_row(model=arguments.model, measurement=name, limit=limit_index)
        MEASUREMENTS[name](task, limit_index)
