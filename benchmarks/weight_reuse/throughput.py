"""Trials per hour of workers that share one GPU, and the cost of checkpoints."""

import itertools
import tempfile
import time

import torch
from torch import nn

import evoarch
import evoarch_torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPOCHS, BATCH_COUNT = 4, 50


def build_model(width):
    pairs = itertools.pairwise([1, width, 2 * width, 4 * width])
    layers = [
        layer
        for sizes in pairs
        for layer in (nn.Conv2d(*sizes, 3, 2, 1), nn.BatchNorm2d(sizes[1]), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * width, 10)).to(DEVICE)


def train_batch(model, optimizer):
    """Random data of Fashion-MNIST's shape, since only the time is measured."""
    images = torch.randn(128, 1, 28, 28, device=DEVICE)
    loss = nn.functional.cross_entropy(model(images), torch.randint(10, (128,), device=DEVICE))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def train_trial(design, context=None):
    model = build_model(32)
    optimizer = torch.optim.AdamW(model.parameters(), design["rate"])
    epochs = range(EPOCHS)
    if context:
        epochs = evoarch_torch.iterate_epochs(context, EPOCHS, model=model, optimizer=optimizer)
    for _ in epochs:
        yield sum(train_batch(model, optimizer) for _ in range(BATCH_COUNT)).item()


def compute_rate(end_times, worker_count):
    """Return trials per hour, after every worker's first trial and before the last ones."""
    times = sorted(end_times)[2 * worker_count - 1 : len(end_times) - worker_count + 1]
    return 3600 * (len(times) - 1) / (times[-1] - times[0])


def measure_evoarch(worker_count, trial_count):
    end_times = []
    with tempfile.TemporaryDirectory() as directory:
        evoarch.search(
            train_trial,
            {"rate": evoarch.Float(1e-4, 1e-2, log=True)},
            direction="minimize",
            budget={"evaluations": trial_count},
            stopping="none",
            workers=worker_count,
            callback=lambda trial: end_times.append(time.perf_counter()),
            output=directory,
            quiet=True,
        )
    return end_times


def measure_optuna(worker_count, trial_count):
    """Its trials save no checkpoints."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    end_times = []
    optuna.create_study().optimize(
        lambda trial: [*train_trial({"rate": trial.suggest_float("rate", 1e-4, 1e-2, log=True)})][
            -1
        ],
        trial_count,
        n_jobs=worker_count,
        callbacks=[lambda study, trial: end_times.append(time.perf_counter())],
    )
    return end_times


def print_throughput():
    for worker_count, trial_count in ((1, 12), (4, 32), (8, 56)):
        for measure in (measure_evoarch, measure_optuna):
            start_time = time.perf_counter()
            end_times = measure(worker_count, trial_count)
            print(
                f"{measure.__name__.removeprefix('measure_')}, {worker_count} workers: "
                f"{compute_rate(end_times, worker_count):,.0f} trials per hour; the first ended "
                f"after {min(end_times) - start_time:.1f} s, and all {trial_count} after "
                f"{max(end_times) - start_time:.1f} s",
                flush=True,
            )


def print_checkpoint_cost(widths=(32, 128, 512), epochs=6):
    """Time what `iterate_epochs` and the reports add to epochs that sleep for a second."""
    times = {}

    def train(design, context):
        model = build_model(design["width"])
        optimizer = torch.optim.AdamW(model.parameters())
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.step()  # allocates its moments
        times["start"] = time.perf_counter()
        for _ in evoarch_torch.iterate_epochs(context, epochs, model=model, optimizer=optimizer):
            time.sleep(1)
            yield evoarch_torch.count_parameters(model)

    def print_cost(trial):
        overhead = (time.perf_counter() - times["start"]) / epochs - 1
        print(f"{trial['objective']:,} parameters on {DEVICE}: {overhead:.1%}", flush=True)

    for width in widths:
        with tempfile.TemporaryDirectory() as directory:
            settings = {"direction": "minimize", "output": directory, "callback": print_cost}
            evoarch.search(
                train, {"width": [width]}, budget={"evaluations": 1}, quiet=True, **settings
            )
