"""The mean and the covariance of a layer's inputs, collected in one pass over the data."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evoarch_torch.subnetwork.layers import CONVOLUTIONS, get_axis_size, get_dense_weight

MAX_PATCH_SIZE = 4608
"""The largest covariance over channels and positions: a 3x3 convolution of 512 channels."""

ROWS_PER_COLUMN, MIN_ROW_COUNT = 24, 16_384
"""A convolution's positions are subsampled to the larger of these two row counts."""


class InputCovariance:
    """Accumulates the statistics of one projection's inputs.

    A channel may reach the layer at several positions: a convolution's kernel, or a flattened
    feature map. With `uses_patches`, each channel has one column for each position. Otherwise it
    has one column, and the positions count as separate rows.
    """

    def __init__(self, layer: Any, flattened_size: int, batch_count: int) -> None:
        self.flattened_size = flattened_size
        """The number of consecutive inputs of a linear layer that come from one channel."""

        self.channel_count = get_axis_size(layer, "input") // flattened_size
        self.position_count = flattened_size * math.prod(getattr(layer, "kernel_size", ()))
        self.uses_patches = False
        self.row_count = 0
        self._batch_count = batch_count
        self._generator = torch.Generator().manual_seed(0)

    @property
    def columns_per_channel(self) -> int:
        return self.position_count if self.uses_patches else 1

    def add_batch(self, layer: Any, args: tuple[Any, ...], output: Tensor) -> None:
        """Add one call's inputs. This is a forward hook."""
        if not self.row_count:
            patch_size = self.channel_count * self.position_count
            available = output.numel() // get_axis_size(layer, "output") * self._batch_count
            is_transposed = getattr(layer, "transposed", False)
            self.uses_patches = (
                patch_size <= min(MAX_PATCH_SIZE, available / 2) and not is_transposed
            )
        rows = self._extract_rows(layer, args[0]).float()
        if not len(rows):
            return
        if not self.row_count:
            self._shift = rows.mean(0)  # keeps the float32 sums free of cancellation
            self._sum = torch.zeros_like(self._shift)
            self._gram = rows.new_zeros(rows.shape[1], rows.shape[1])
        rows = rows - self._shift
        self._sum += rows.sum(0)
        self._gram.addmm_(rows.T, rows)
        self.row_count += len(rows)

    def compute_moments(self, is_centered: bool) -> tuple[Tensor, Tensor]:
        """Return the mean, and the covariance or the raw second moment. Call it only once."""
        offset = self._sum / self.row_count
        mean = self._shift + offset
        matrix = self._gram.div_(self.row_count).addr_(offset, offset, alpha=-1)
        del self._gram
        return mean, matrix if is_centered else matrix.addr_(mean, mean)

    def get_weight_matrix(self, layer: nn.Module) -> Tensor:
        """Return the layer's weight in float32, with one column for each column of the inputs."""
        weight = get_dense_weight(layer).float()
        weight = weight.reshape(len(weight), self.channel_count, self.position_count)
        return weight.flatten(1) if self.uses_patches else weight.transpose(1, 2).flatten(0, 1)

    def to_dense_weight(self, matrix: Tensor) -> Tensor:
        """Invert `get_weight_matrix`, for any number of rows and columns."""
        if not self.uses_patches:
            matrix = matrix.unflatten(0, (-1, self.position_count)).transpose(1, 2)
        return matrix.reshape(len(matrix), -1, self.position_count // self.flattened_size)

    def get_columns(self, indices: Tensor) -> Tensor:
        """Map input indices to columns, along the last dimension."""
        channels = indices[..., :: self.flattened_size] // self.flattened_size
        offsets = torch.arange(self.columns_per_channel)
        return (channels[..., None] * self.columns_per_channel + offsets).flatten(-2)

    def _extract_rows(self, layer: Any, inputs: Tensor) -> Tensor:
        if not isinstance(layer, CONVOLUTIONS):
            rows = inputs.reshape(-1, self.channel_count, self.position_count)
            return rows.flatten(1) if self.uses_patches else rows.transpose(1, 2).flatten(0, 1)
        spatial_rank = len(layer.kernel_size)
        inputs = inputs.reshape(-1, *inputs.shape[-1 - spatial_rank :])
        windows = (unfold_patches(layer, inputs) if self.uses_patches else inputs).movedim(
            1, 1 + spatial_rank
        )
        grid = windows.shape[: 1 + spatial_rank]
        column_count = self.channel_count * self.columns_per_channel
        quota = math.ceil(max(ROWS_PER_COLUMN * column_count, MIN_ROW_COUNT) / self._batch_count)
        chosen = torch.randperm(grid.numel(), generator=self._generator)[:quota]
        return windows[torch.unravel_index(chosen.to(inputs.device), grid)].flatten(1)


def unfold_patches(layer: Any, inputs: Tensor) -> Tensor:
    """Return a view of shape (batch, channels, *output positions, *kernel positions)."""
    padding = layer.padding
    if isinstance(padding, str):
        spans = zip(layer.kernel_size, layer.dilation, strict=True)
        padding = [dilation * (size // 2) * (padding == "same") for size, dilation in spans]
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = functional.pad(
        inputs, [side for size in padding[::-1] for side in (size, size)], mode
    )
    geometry = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for dim, (size, stride, dilation) in enumerate(geometry, start=2):
        if (missing := dilation * (size - 1) + 1 - windows.shape[dim]) > 0:
            # A subclass that pads in its own `forward` accepts inputs smaller than its kernel.
            windows = functional.pad(windows, [0, 0] * (windows.ndim - 1 - dim) + [0, missing])
        windows = windows.unfold(dim, dilation * (size - 1) + 1, stride)[..., ::dilation]
    return windows
