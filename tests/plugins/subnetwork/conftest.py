"""Fixtures for tiny models with random weights, which need no download."""

import importlib.util
import sys
from pathlib import Path

import pytest

import evoarch_torch


@pytest.fixture(scope="session")
def torch(needs):
    needs("torch_pruning")
    return needs("torch")


@pytest.fixture(scope="session")
def zoo(torch):
    """The module `model_zoo`, which imports PyTorch."""
    path = Path(__file__).with_name("model_zoo.py")
    spec = importlib.util.spec_from_file_location("model_zoo", path)
    module = sys.modules["model_zoo"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def search_model(zoo):
    """Searches a model for the smallest output error, silently and by default without files."""

    def run_search(model, inputs, evaluate=None, evaluations=3, **settings):
        defaults = {"limits": {"macs": "60%"}, "direction": "minimize", "output": False}
        return evoarch_torch.search_subnetwork(
            model,
            evaluate or zoo.create_evaluation(model, inputs),
            example_inputs=inputs,
            budget={"evaluations": evaluations},
            quiet=True,
            **defaults | settings,
        )

    return run_search


@pytest.fixture(scope="session")
def create_model(zoo, needs):
    """Creates a model of the zoo by name, and skips the test if it needs a missing library."""

    def create_named_model(name):
        if name in zoo.PRETRAINED_NAMES:
            needs("transformers")
        return zoo.create_model(name)

    return create_named_model
