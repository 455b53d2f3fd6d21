"""The least-squares refit of a layer whose inputs were removed.

With the input covariance C and the kept columns K, the weight that best reproduces the full
layer's output is W C[:, K] C[K, K]^-1. If the columns are sorted by importance and C = L L^T, then
for the first k columns that is (W L)[:, :k] L[:k, :k]^-1: one triangular solve.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from evoarch import UserError
from evoarch_torch.subnetwork.covariance import InputCovariance
from evoarch_torch.subnetwork.layers import (
    get_axis_size,
    move_indices,
    set_dense_weight,
    set_tensor,
)

MIN_DAMPING, DAMPING_PER_COLUMN = 1e-3, 0.1
"""The ridge penalty, relative to each column's variance. It grows with columns / rows, and pulls
the refitted weight towards the original one."""


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Suspend TF32 matrix products, whose rounding can make a covariance indefinite."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # raised if the user has set the precision for each back end
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


class Regression:
    """Refits one projection for any subset of its inputs."""

    def __init__(
        self,
        name: str,
        layer: Any,
        inputs: InputCovariance,
        output_scales: Tensor,
        has_offset: bool,
    ) -> None:
        """`has_offset` says whether a bias or a batch norm can absorb a constant error."""
        self.inputs, self._layer, self._has_offset = inputs, layer, has_offset
        self._mean, self.covariance = inputs.compute_moments(has_offset)
        if not self.covariance.isfinite().all():
            raise UserError(f"The inputs of {name} are NaN or infinite on calibration_data.")
        self._row_count = get_axis_size(layer, "output")
        self._rows_per_output = 1 if inputs.uses_patches else inputs.position_count
        self.row_scales = output_scales.repeat_interleave(self._rows_per_output)[:, None]
        """How strongly an error in each row of the weight matrix changes the model's output."""

        variances = self.covariance.diagonal()
        damping = MIN_DAMPING + DAMPING_PER_COLUMN * len(variances) / inputs.row_count
        variances += damping * (variances + 1e-3 * variances.mean()) + 1e-20

    @property
    def weight_matrix(self) -> Tensor:
        return self.inputs.get_weight_matrix(self._layer)

    @property
    def byte_count(self) -> int:
        return self._factor.nbytes + self._projected.nbytes

    def factorize(self, priorities: Tensor) -> None:
        """Replace the covariance by its Cholesky factor, in the order of rising `priorities`."""
        order, weight = priorities.argsort(stable=True), self.weight_matrix
        self._positions = order.argsort()
        self._factor = torch.linalg.cholesky(self.covariance[order[:, None], order])
        self._projected, self._output_mean = weight[:, order] @ self._factor, weight @ self._mean
        del self.covariance

    def compute_column_errors(self) -> Tensor:
        """Return the squared error that each column adds when it is the last one to be removed."""
        errors = (self._projected * self.row_scales).square().sum(0)
        return errors.cpu()[self._positions]

    @use_full_precision()
    def refit_layer(
        self, layer: Any, input_indices: Tensor, output_indices: Tensor | None, norm: Any
    ) -> None:
        """Set the weight of a sliced `layer`, and correct its bias or else the following `norm`."""
        columns = self.inputs.get_columns(input_indices)
        positions = self._positions[columns]
        rows: Any = slice(None)
        if output_indices is not None:
            all_rows = torch.arange(len(self._projected)).reshape(self._row_count, -1)
            rows = move_indices(all_rows[output_indices].flatten(), self._mean)
        matrix = self._solve_weights(self._projected[rows], positions)
        set_dense_weight(layer, self.inputs.to_dense_weight(matrix))
        if self._has_offset:
            offset = self._output_mean[rows] - matrix @ self._mean[move_indices(columns, matrix)]
            _add_offset(layer, norm, offset.reshape(-1, self._rows_per_output).sum(1))

    def _solve_weights(self, projected: Tensor, positions: Tensor) -> Tensor:
        count = len(positions)
        is_prefix = positions.max() < count
        positions = move_indices(positions, projected)
        if is_prefix:
            factor, targets = self._factor[:count, :count], projected[:, :count]
            solution = torch.linalg.solve_triangular(factor, targets, upper=False, left=False)
            return solution[:, positions]
        # After a concatenation, the kept columns of several groups are not a prefix.
        kept = self._factor[positions]
        return torch.cholesky_solve(kept @ projected.T, torch.linalg.cholesky(kept @ kept.T)).T


def _add_offset(layer: Any, norm: nn.Module, offset: Tensor) -> None:
    if layer.bias is not None:
        set_tensor(layer, "bias", layer.bias.detach() + offset)
    else:
        set_tensor(norm, "running_mean", norm.running_mean - offset)
