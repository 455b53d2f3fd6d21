"""Wrote `format1_jobs`, under an install of the last commit of format 1. Never run it again."""

import contextlib
import os
import sys

import evoarch

SPACE = {"x": evoarch.Float(0, 1), "kind": ["a", "b"]}
JOBS = {
    "default": {"objective": "stored_training:loss", "space": SPACE, "direction": "minimize"},
    "known": {
        "objective": "stored_training:loss",
        "space": SPACE,
        "direction": "minimize",
        "known": [({"x": 0.5, "kind": "a"}, -1)],
        "algorithm": "regularized_evolution",
    },
    "cells": {
        "objective": "stored_training:length",
        "space": "nasbench201",
        "key": ["score", "params"],
        "direction": ["minimize", "minimize"],
    },
    "benchmark": {"problem": "uniform", "algorithm": "regularized_evolution", "history": "all"},
}

if __name__ == "__main__":
    os.chdir(sys.path[0])
    for name, settings in JOBS.items():
        os.environ["STOP_AT"] = "7" if name in ("default", "cells") else ""
        own = {} if name == "benchmark" else {"executor": "inline"}
        with contextlib.suppress(KeyboardInterrupt):
            output = f"format1_jobs/{name}"
            evoarch.search(**settings, **own, budget={"evaluations": 8}, output=output)
