"""Writes a large checkpoint in a thread, while the next epoch trains."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evoarch_torch.model_inputs import list_tensors
from evoarch_torch.weights.files import write_file

MIN_BACKGROUND_BYTES = 2**24
"""A smaller checkpoint takes milliseconds, and is complete before its epoch is reported."""


class Snapshotter:
    """Copies nested data to the CPU. Each copy overwrites the tensors of the previous one, since
    allocating memory takes several times as long as filling it."""

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []

    def copy_data(self, data: Any) -> Any:
        tensors = [
            x for x in list_tensors(data) if x.layout == torch.strided and not x.is_quantized
        ]
        if [(x.shape, x.dtype) for x in tensors] != [(x.shape, x.dtype) for x in self._buffers]:
            with torch.inference_mode(False):
                self._buffers = [
                    torch.empty(x.shape, dtype=x.dtype, device="cpu", pin_memory=x.is_cuda)
                    for x in tensors
                ]
        pairs = list(zip(tensors, self._buffers, strict=True))
        for tensor, buffer in pairs:
            buffer.copy_(tensor.detach())
        return copy.deepcopy(data, {id(tensor): buffer for tensor, buffer in pairs})


class CheckpointWriter:
    """Replaces one file again and again. It does not sync: a checkpoint that a power failure
    damages costs only its trial's epochs."""

    def __init__(self, path: Path) -> None:
        self._path, self._snapshotter = path, Snapshotter()
        self._thread_pool = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        self.wait_for_write()
        if sum(x.numel() * x.element_size() for x in list_tensors(state)) < MIN_BACKGROUND_BYTES:
            write_file(state, self._path, durable=False)
        else:
            snapshot = self._snapshotter.copy_data(state)
            self._pending_write = self._thread_pool.submit(
                write_file, snapshot, self._path, durable=False
            )

    def wait_for_write(self) -> None:
        """Return once the last checkpoint is written, or raise its error."""
        if self._pending_write:
            self._pending_write.result()

    def close(self) -> None:
        self._thread_pool.shutdown()
