"""Saving the best designs of a search, and loading them without the search's code or data."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from evoarch import UserError
from evoarch.identity import digest
from evoarch_torch.subnetwork.builder import SubnetworkBuilder
from evoarch_torch.subnetwork.designs import to_design
from evoarch_torch.subnetwork.models import copy_shared_parameters, hash_weights, prepare_model
from evoarch_torch.subnetwork.plan import Plan, apply_plan
from evoarch_torch.subnetwork.stubs import Stub

DIRECTORY_NAME, INDEX_NAME = "subnetworks", "index.json"
FORMAT = 1


def save_subnetworks(
    builder: SubnetworkBuilder, designs: Iterable[Mapping[str, Any]], output_directory: Path
) -> None:
    """Save each design's plan and the tensors that differ from slices. The first is the best."""
    directory = output_directory / DIRECTORY_NAME
    directory.mkdir(exist_ok=True)
    paths = {_get_path(directory, design): design for design in designs}
    for path, design in paths.items():
        if path.exists():
            continue
        plan = builder.create_plan(design)
        sliced = apply_plan(builder.model, plan).state_dict()
        changed = {
            name: value.cpu()
            for name, value in builder.build_model(design).state_dict().items()
            if isinstance(value, torch.Tensor) and not torch.equal(value, sliced[name])
        }
        stubs = {name: tuple(stub) for name, stub in plan.stubs.items()}
        torch.save(
            {"plan": vars(plan) | {"stubs": stubs}, "tensors": changed}, directory / "partial"
        )
        (directory / "partial").replace(path)
    index = {
        "format": FORMAT,
        "weights": builder.fingerprints["model's state_dict"],
        "best": next(iter(paths.values())),
    }
    (directory / "partial").write_text(json.dumps(index))
    (directory / "partial").replace(directory / INDEX_NAME)
    for path in set(directory.glob("*.pt")) - paths.keys():
        path.unlink()


@torch.inference_mode(False)
def load_subnetwork(
    model: nn.Module, output: str | os.PathLike[str], design: Any = None
) -> nn.Module:
    """Load a sub-network that a finished search has saved.

    Args:
        model: The full model, with the weights that were searched. It is not changed.
        output: The search's output directory.
        design: A row of `result.front`, its `genotype` text or its dict. By default, the best.

    Returns:
        The model that `result.build_model` returns, on the device of `model`.

    Raises:
        UserError: If `output` does not hold that design, or `model` has other weights.
    """
    directory = Path(output).expanduser() / DIRECTORY_NAME
    if not (directory / INDEX_NAME).is_file():
        raise UserError(
            f"output={str(output)!r} holds no sub-network. Name the directory of one search that "
            "has finished with a result; to finish an interrupted search, run it again."
        )
    index = json.loads((directory / INDEX_NAME).read_text())
    if index["format"] > FORMAT:
        raise UserError(f"{directory} has format {index['format']}. Upgrade evoarch to load it.")
    source = prepare_model(model)
    if hash_weights(source) != index["weights"]:
        raise UserError(
            f"model has other weights or another dtype than the model that {output} was searched "
            "with. Load that checkpoint, or search again with another output."
        )
    path = _get_path(directory, index["best"] if design is None else to_design(design))
    if not path.is_file():
        raise UserError(
            f"{output} stores only the best design and the Pareto front. For another design, call "
            "search_subnetwork again with the same arguments, and then result.build_model(design)."
        )
    stored = torch.load(path, weights_only=True)
    plan = Plan(**stored["plan"])
    plan.stubs = {name: Stub(*values) for name, values in plan.stubs.items()}
    subnetwork = apply_plan(source, plan)
    copy_shared_parameters(subnetwork, source)
    subnetwork.load_state_dict(stored["tensors"], strict=False)
    return subnetwork


def _get_path(directory: Path, design: Mapping[str, Any]) -> Path:
    return directory / f"{digest(design)}.pt"
