"""The files in a trial's `checkpoint_directory`."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from evoarch.errors import AbortSearch
from evoarch.support.files import open_atomically

STATE_FILE = "state.pt"
"""All that is needed to continue after the last finished epoch."""

WEIGHTS_FILE = "weights.pt"
"""Of a trial whose function has returned: the `weights` that earned its result, and the
`structure` of its model."""


class UnreadableFileError(Exception):
    """A checkpoint is missing or damaged."""


def write_file(content: dict[str, Any], path: Path, *, durable: bool) -> None:
    """Replace `path` atomically. An error ends the search, and the trial runs again on resuming."""
    try:
        with open_atomically(path, durable=durable) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        # PyTorch's archive writer raises a `RuntimeError` while it handles the `OSError`.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise AbortSearch(
            f"The checkpoint {path} could not be written: {cause.strerror}. The previous one is "
            "intact. Fix the cause, and run the search again to resume it."
        ) from None


def read_file(path: Path) -> dict[str, Any]:
    """Load a file onto the CPU. Only `STATE_FILE` may hold objects other than tensors and data."""
    try:
        return torch.load(path, "cpu", weights_only=path.name != STATE_FILE)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        problem = "is damaged" if path.exists() else "is missing"
        raise UnreadableFileError(f"{path} {problem}") from error


def unwrap_model(model: nn.Module) -> nn.Module:
    """Remove the wrappers of `torch.compile` and data parallelism, which prefix every name."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap_model(model.module)
    inner = getattr(model, "_orig_mod", None)
    return model if inner is None else unwrap_model(inner)
