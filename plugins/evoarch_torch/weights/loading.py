"""Loads the trained weights of a search's result."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

import evoarch
from evoarch import Result, UserError
from evoarch.training.cloning import CHECKPOINT_DIRECTORY
from evoarch_torch.weights.files import WEIGHTS_FILE, UnreadableFileError, read_file, unwrap_model

Model = TypeVar("Model", bound=nn.Module)


def load_model(model: Model, result: Result | Mapping[str, Any] | str | PathLike[str]) -> Model:
    """Load the weights that earned a score, as `iterate_epochs` saved them.

    Args:
        model: A model of the trial's design, on any device.
        result: A search's result or output directory, for its best trial. For another trial, its
            directory, or its row of `result.front` or `result.retrain()` as a dict.

    Returns:
        `model`, in evaluation mode.

    Raises:
        UserError: If the weights were not saved or are damaged, or belong to another design.
    """
    path = _find_trial_directory(result) / CHECKPOINT_DIRECTORY / WEIGHTS_FILE
    try:
        weights = read_file(path)["weights"]
    except UnreadableFileError as error:
        raise UserError(
            f"{error}. Weights are kept for the Pareto front and the five best complete trials, "
            "if the training function uses iterate_epochs. result.retrain() trains designs again."
        ) from None
    try:
        unwrap_model(model).load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights in {path} are of another design. Build the model from that trial's "
            f"design, such as result.best.\n{error}"
        ) from None
    return model.eval()


def _find_trial_directory(result: Result | Mapping[str, Any] | str | PathLike[str]) -> Path:
    if isinstance(result, Mapping):
        if not result.get("directory"):
            raise UserError(f"The row must have a directory, as those of front do: {result}.")
        return Path(result["directory"])
    if not isinstance(result, Result):
        if ((path := Path(result).expanduser()) / CHECKPOINT_DIRECTORY).is_dir():
            return path
        result = evoarch.result(path)
    if result.best_folder is None:
        raise UserError(
            "The best trial has saved no weights. Train with iterate_epochs, and give the search "
            "an output directory."
        )
    return result.best_folder
