"""`python -m benchmarks [NAME …]`: every figure beside its target."""

import importlib
import sys

from benchmarks.harness import print_measurements

NAMES = (
    "published_speed",
    "uniform_speed",
    "nasbench101_speed",
    "single_runs",
    "bit_strings",
    "own_objective_speed",
    "sweep_speed",
    "corners",
    "interfaces",
    "training_time",
    "baselines",
    "own_networks",
    "long_runs",
    "early_stopping",
    "existing_projects",
    "resuming",
    "scikit_learn",
)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"Unknown benchmark {name!r}. Choices: {', '.join(NAMES)}.")
    print(f"\n{name}", flush=True)
    print_measurements(importlib.import_module(f"benchmarks.{name}").measure())
