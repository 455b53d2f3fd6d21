"""A cell's network as a PyTorch module. It needs the `torch` extra."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from evoarch import UserError
from evoarch_nasbench101.size import CELLS_PER_STACK, LABELS, STEM, compute_vertex_widths
from evoarch_nasbench101.space import CellSpace

BATCH_NORM_MOMENTUM = 0.003
"""The official value is 0.997, in TensorFlow's opposite convention."""


def network(
    cell: Mapping[str, Any] | str,
    classes: int = LABELS,
    *,
    in_channels: int = 3,
    channels: int = STEM,
    cells_per_stage: int = CELLS_PER_STACK,
) -> nn.Module:
    """Build the network of a cell. The defaults give the benchmark's network.

    Args:
        cell: A design with `matrix` and `ops`, or a cell's text.
        classes: The number of outputs.
        in_channels: The channels of the input images.
        channels: The channels of the first stage. Each later stage doubles them.
        cells_per_stage: The number of cells in each of the three stages.

    Raises:
        UserError: The cell is not valid.
    """
    space = CellSpace()
    genotype = space.parse([cell])[0] if isinstance(cell, str) else space.genotype(dict(cell))
    if not space.valid(genotype[None])[0]:
        raise UserError("The cell is disconnected, or has more than 9 edges.")
    design, input_channels = space.design(genotype), channels
    layers = [_build_convolution(in_channels, channels, 3)]
    for stack in range(3):
        if stack:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            channels *= 2
        for _ in range(cells_per_stage):
            layers.append(Cell(np.array(design["matrix"]), design["ops"], input_channels, channels))
            input_channels = channels
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    )


def _build_convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(
        convolution, nn.BatchNorm2d(outputs, momentum=BATCH_NORM_MOMENTUM), nn.ReLU()
    )


def _build_operation(name: str, width: int) -> nn.Module:
    if name == "maxpool3x3":
        return nn.MaxPool2d(3, stride=1, padding=1)
    return _build_convolution(width, width, 3 if name == "conv3x3-bn-relu" else 1)


class Cell(nn.Module):
    def __init__(
        self, matrix: np.ndarray, operations: list[str], input_channels: int, channels: int
    ):
        super().__init__()
        self.widths = compute_vertex_widths(matrix[None], channels)[0].tolist()
        self.sources = [(np.flatnonzero(column[1:]) + 1).tolist() for column in matrix.T]
        self.projections = nn.ModuleDict(
            {
                str(v): _build_convolution(input_channels, self.widths[v], 1)
                for v in np.flatnonzero(matrix[0])
            }
        )
        self.operations = nn.ModuleList(map(_build_operation, operations[1:-1], self.widths[1:-1]))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        values = [batch]
        for vertex, operation in enumerate(self.operations, 1):
            truncated_inputs = [
                values[source][:, : self.widths[vertex]] for source in self.sources[vertex]
            ]
            values.append(operation(self._sum_inputs(vertex, batch, truncated_inputs)))
        output_parts = [values[source] for source in self.sources[-1]]
        return self._sum_inputs(
            len(values), batch, [torch.cat(output_parts, dim=1)] if output_parts else []
        )

    def _sum_inputs(
        self, vertex: int, batch: torch.Tensor, summands: list[torch.Tensor]
    ) -> torch.Tensor:
        if str(vertex) in self.projections:
            summands.append(self.projections[str(vertex)](batch))
        return sum(summands[1:], summands[0])
