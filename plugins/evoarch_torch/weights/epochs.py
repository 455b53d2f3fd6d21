"""A training loop's epochs, with a checkpoint after each."""

import logging
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from evoarch import Context, Stopped, UserError
from evoarch.errors import TrialError
from evoarch.training.cloning import CHECKPOINT_DIRECTORY
from evoarch_torch.random_state import capture_random_state, restore_random_state
from evoarch_torch.weights.alignment import describe_structure
from evoarch_torch.weights.checkpoints import TrainingObjects
from evoarch_torch.weights.files import (
    STATE_FILE,
    WEIGHTS_FILE,
    UnreadableFileError,
    read_file,
    unwrap_model,
    write_file,
)
from evoarch_torch.weights.transfer import transfer_weights
from evoarch_torch.weights.writer import CheckpointWriter, Snapshotter

logger = logging.getLogger("evoarch.torch")


def iterate_epochs(
    context: Context,
    epochs: int,
    *,
    model: nn.Module,
    optimizer: Any = None,
    scheduler: Any = None,
    inherit: bool = False,
    keep_best: bool = False,
    **objects: Any,
) -> Iterator[int]:
    """Iterate over the epochs that a trial has yet to train, and save a checkpoint after each.

    An interrupted, paused or cloned trial continues from its checkpoint, which includes the global
    random state. An epoch's reports reach the search once its checkpoint is saved, so `Stopped` is
    raised between two epochs.

    Args:
        context: The training function's context.
        epochs: The number of epochs of a full training.
        model: The model, already on its device.
        optimizer: Its optimizer.
        scheduler: Its learning-rate scheduler.
        inherit: Whether to start from the weights of the nearest good design that is trained.
        keep_best: Whether the best report is the result, instead of the last. After the loop,
            `model` then has that epoch's weights.
        **objects: Anything else to save, under any name: objects with `state_dict` and
            `load_state_dict`, such as a gradient scaler, and generators of PyTorch or NumPy.

    Returns:
        The indices of the remaining epochs, counted from 0.

    Raises:
        UserError: If an argument is invalid.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be a torch.nn.Module, not {model!r}.")
    if not hasattr(epochs, "__index__") or epochs < 1:
        raise UserError(f"epochs must be a positive integer, not {epochs!r}.")
    training_objects = TrainingObjects({"optimizer": optimizer, "scheduler": scheduler, **objects})
    loop = EpochLoop(context, unwrap_model(model), training_objects, keep_best)
    first_epoch = loop.start_training(inherit)
    return loop.iterate_epochs(first_epoch, operator.index(epochs))


class EpochLoop:
    """The checkpoints of one trial. It is the `ReportHolder` of the trial's reporter."""

    def __init__(
        self, context: Context, model: nn.Module, objects: TrainingObjects, keep_best: bool
    ) -> None:
        self._context, self._reporter = context, context.reporter
        self._model, self._objects, self._keep_best = model, objects, keep_best
        self._directory = context.checkpoint_directory
        self._writer = CheckpointWriter(self._directory / STATE_FILE)
        self._snapshotter = Snapshotter()
        self._scored_weights: dict[str, Any] | None = None
        """The weights at the report that counts: the best so far, or the last."""

    def start_training(self, inherit: bool) -> int:
        """Load the trial's own checkpoint or its parent's, and return the first epoch to train."""
        if self._reporter.last_report:
            raise UserError("iterate_epochs must be called once, before the first report.")
        if self._keep_best:
            self._context.keep_best()
        parent = self._context.parent_folder if inherit or self._context.start_step else None
        state = self._read_own_state()
        if state is None and parent and self._context.start_step:
            state = self._read_parent_state(parent)
        if state:
            self._restore_state(state)
        elif parent:
            self._inherit_weights(parent)
        metrics = state["metrics"] if state else []
        self._reporter.skip_steps(len(metrics), metrics)
        self._reporter.hold_reports(self)
        return state["epoch"] if state else 0

    def iterate_epochs(self, first_epoch: int, epochs: int) -> Iterator[int]:
        """The last epoch gets no checkpoint to resume from, so that the loop's body always runs,
        and the code after it can rely on its variables."""
        try:
            for epoch in range(first_epoch, epochs):
                step_count = len(self._reporter.reports)
                yield epoch
                if epoch + 1 < epochs:
                    self._finish_epoch(epoch + 1, epochs, step_count)
        except Stopped:
            self._writer.wait_for_write()
            raise
        finally:
            self._writer.close()
            if self._keep_best and self._scored_weights:
                self._model.load_state_dict(self._scored_weights)

    def handle_report(self) -> None:
        if self._reporter.is_best_step or not self._keep_best:
            self._scored_weights = self._snapshotter.copy_data(self._model.state_dict())

    def handle_return(self, has_value: bool) -> None:
        weights = None if has_value else self._scored_weights
        content = {
            "weights": weights or self._model.state_dict(),
            "structure": describe_structure(self._model),
        }
        write_file(content, self._directory / WEIGHTS_FILE, durable=True)

    def _finish_epoch(self, finished_count: int, epochs: int, previous_step_count: int) -> None:
        reports, declarations = self._reporter.reports, self._reporter.declarations
        if has_reported := len(reports) > previous_step_count:
            declarations["total_steps"] = len(reports) * epochs // finished_count
        state = {
            "epoch": finished_count,
            "metrics": [report.metrics for report in reports],
            "weights": self._model.state_dict(),
            "structure": describe_structure(self._model),
            "objects": self._objects.capture_states(),
            "random": capture_random_state(),
            "discards_parent": "discards_parent" in declarations,
        }
        if self._keep_best or not has_reported:
            state["scored_weights"] = self._scored_weights
        self._writer.write_checkpoint(state)
        self._reporter.release_reports()

    def _read_own_state(self) -> dict[str, Any] | None:
        for temporary_path in self._directory.glob(".*.draft"):  # left by a killed process
            temporary_path.unlink()
        if (path := self._directory / STATE_FILE).exists():
            try:
                return read_file(path)
            except UnreadableFileError as error:
                logger.warning("%s, so trial %d starts again.", error, self._context.id)
        return None

    def _read_parent_state(self, parent: Path) -> dict[str, Any]:
        try:
            return read_file(parent / CHECKPOINT_DIRECTORY / STATE_FILE)
        except UnreadableFileError as error:
            raise TrialError(f"This trial cannot continue its parent: {error}.") from None

    def _restore_state(self, state: dict[str, Any]) -> None:
        weights = state["weights"]
        has_same_shapes = _list_shapes(self._model.state_dict()) == _list_shapes(weights)
        if has_same_shapes or any(map(nn.parameter.is_lazy, self._model.parameters())):
            self._model.load_state_dict(weights)
            self._objects.restore_states(state["objects"])
            self._scored_weights = state.get("scored_weights", weights)
        else:  # a clone whose architecture was mutated
            transfer_weights(self._model, weights, state["structure"])
            self._objects.restore_states(state["objects"], has_same_shapes=False)
        if state["discards_parent"]:
            self._context.discard_parent()
        restore_random_state(state["random"])

    def _inherit_weights(self, parent: Path) -> None:
        try:
            content = read_file(parent / CHECKPOINT_DIRECTORY / WEIGHTS_FILE)
        except UnreadableFileError as error:
            reason = str(error)
        else:
            tensors = (value for value in content["weights"].values() if isinstance(value, Tensor))
            if any(tensor.isnan().any() for tensor in tensors):
                reason = f"the weights in {parent} have diverged"
            elif transfer_weights(self._model, content["weights"], content["structure"]):
                return
            else:
                reason = f"no tensor in {parent} matches its model"
        logger.warning("Trial %d starts from scratch: %s.", self._context.id, reason)
        self._context.discard_parent()


def _list_shapes(weights: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.shape
        for name, value in weights.items()
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)
    }
