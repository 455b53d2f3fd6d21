"""Wrote the directories beside it, under an install of the last commit of format 2."""

import contextlib
import os
import subprocess
import sys

import stored_objectives

import evoarch

SPACE = {"x": evoarch.Float(0, 1), "kind": ["a", "b"]}
STRUCTURED_SPACE = {
    "width": evoarch.Int(1, 8),
    "rate": evoarch.Float(1e-4, 1, log=True, when={"width": "> 2"}),
    "size": evoarch.Ordered([8, 16, 32]),
    "bias": evoarch.Bool(when={"size": [8, 16]}),
    "layers": evoarch.Repeat({"units": evoarch.Int(4, 64, log=True)}, 1, 3),
    "optimizer": evoarch.OneOf({"sgd": {"momentum": evoarch.Float(0, 1)}, "adam": {}}),
}
FUNCTION = {
    "objective": "stored_objectives:compute_loss",
    "space": SPACE,
    "direction": "minimize",
    "executor": "inline",
}
RANDOM = {"algorithm": "random_search"}
JOBS = {
    "function": FUNCTION | {"known": [({"x": 0.5, "kind": "a"}, -1)]},
    "interrupted": FUNCTION | RANDOM | {"objective": stored_objectives.compute_loss},
    "interrupted_curves": FUNCTION | RANDOM | {"objective": "stored_objectives:yield_losses"},
    "structured": FUNCTION
    | {"space": STRUCTURED_SPACE, "valid": stored_objectives.is_valid, "algorithm": "nsga2"},
    "named_space": FUNCTION | RANDOM | {"space": "nasbench_graph"},
    "space_object": FUNCTION | RANDOM | {"space": evoarch.Space([evoarch.Gene("a", 50)])},
    "command": RANDOM
    | {
        "problem": {
            "name": "command",
            "command": "python3 stored_command.py {x}",
            "space": {"x": evoarch.Float(0, 1)},
            "direction": "minimize",
            "executor": "inline",
        }
    },
    "table": RANDOM
    | {
        "problem": {
            "name": "table",
            "path": "table.csv",
            "genes": ["x", "kind"],
            "objective": "loss",
            "direction": "minimize",
        }
    },
    "benchmark": {"problem": "nasbench201", "algorithm": "regularized_evolution"},
    "user_mutation": {
        "problem": "onemax",
        "algorithm": "regularized_evolution",
        "mutation": stored_objectives.flip_first_bit,
    },
}
OPTIMIZER = {"direction": "minimize", "depends_on": {"fold": 1}, "output": "optimizer"} | RANDOM
SWEEP = [
    *(sys.executable, "-B", "stored_app.py", "-m", "hydra/sweeper=evoarch", "x=interval(0,1)"),
    *("hydra.sweeper.output=sweeper", "hydra.sweep.dir=multirun"),
]

if __name__ == "__main__":
    for name, settings in JOBS.items():
        os.environ["STOP_AT"] = "4" if name.startswith("interrupted") else ""
        with contextlib.suppress(KeyboardInterrupt):
            evoarch.search(**settings, budget={"evaluations": 4}, output=name)
    with evoarch.Optimizer(SPACE, **OPTIMIZER) as optimizer:
        for _ in range(3):
            optimizer.tell(trial := optimizer.ask(), trial.design["x"])
        optimizer.ask()
    subprocess.run([*SWEEP, "hydra.sweeper.n_trials=3"], check=True)
