"""Measuring latency relative to the full model, and predicting it from a design's costs."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import torch
from scipy.optimize import nnls
from torch import nn

from evoarch import Genotypes
from evoarch_torch.model_inputs import ModelInputs, get_device
from evoarch_torch.subnetwork.space import SubnetworkSpace

MIN_PAIR_COUNT, MAX_PAIR_COUNT = 5, 200
TRIAL_SECONDS, CONFIRMATION_SECONDS, FINAL_SECONDS = 0.1, 0.4, 2.0
FITTED_DESIGN_COUNT = 20


class Latency(NamedTuple):
    """The median time of one forward pass."""

    seconds: float
    fraction: float
    """Of the full model's time, measured alternately so that a varying load affects both."""

    relative_error: float
    """The standard error of `fraction`, as a fraction of it."""


def lock_machine() -> filelock.BaseFileLock:
    """Return the lock that keeps this user's searches from working while one of them measures."""
    path = Path(tempfile.gettempdir()) / f"evoarch-latency-{Path.home().name}.lock"
    return filelock.FileLock(path, is_singleton=True)


@torch.no_grad()
def measure_latency(
    model: nn.Module, full_model: nn.Module, inputs: ModelInputs, min_seconds: float
) -> Latency:
    """Time both models in turns, after one warm-up, for at least `min_seconds`."""
    device = get_device(model)
    # With one thread, CPU time equals the latency on an idle machine, whatever else is running.
    is_serial = device.type == "cpu" and torch.get_num_threads() == 1
    read_clock = time.thread_time if is_serial else time.perf_counter

    def time_forward(timed_model: nn.Module) -> float:
        start = read_clock()
        inputs.run_model(timed_model)
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return read_clock() - start

    pairs: list[tuple[float, float]] = []
    with lock_machine():
        while len(pairs) <= MIN_PAIR_COUNT or (
            len(pairs) <= MAX_PAIR_COUNT and np.sum(pairs[1:]) < min_seconds
        ):
            time_forward(model)  # restores the caches that the other model has overwritten
            seconds = time_forward(model)
            time_forward(full_model)
            pairs.append((seconds, time_forward(full_model)))
    times, full_times = np.array(pairs[1:]).T
    low, fraction, high = np.quantile(times / full_times, [0.25, 0.5, 0.75])
    relative_error = 0.93 * (high - low) / fraction / np.sqrt(len(times))  # of a normal median
    return Latency(float(np.median(times)), float(fraction), float(relative_error))


def fit_latency_model(space: SubnetworkSpace, measure: Callable[[Genotypes], Latency]) -> Latency:
    """Define the cost model's latency, as a fraction of the full model's, from random designs.

    Returns:
        The latency of the smallest design.
    """
    rng, shape = np.random.default_rng(0), (FITTED_DESIGN_COUNT, len(space.genes))
    sizes = np.linspace(0.1, 0.9, FITTED_DESIGN_COUNT)[:, None]
    widths = np.clip(sizes * rng.uniform(0.5, 1.5, shape), 0, 1) * space.full_genotype
    blocks = rng.random(shape) < rng.uniform(0.4, 1.2, sizes.shape)
    random_designs = np.where(space.is_block, blocks * space.full_genotype, widths.round()).astype(
        space.dtype
    )
    genotypes = np.vstack([space.smallest_genotype, random_designs])
    latencies = list(map(measure, genotypes))
    targets = np.array([latency.fraction for latency in latencies] + [1.0])
    scales = np.maximum(space.full_costs, 1)
    features = space.compute_costs(np.vstack([genotypes, space.full_genotype])) / scales
    weights = nnls(features / targets[:, None], np.ones(len(targets)))[0]
    space.cost_model.set_combination("latency", weights / scales)
    return latencies[0]
