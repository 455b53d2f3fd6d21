"""A cell's network as a PyTorch module. It needs the `torch` extra."""

from collections.abc import Mapping

import torch
from torch import nn

from evoarch_nasbench201.cells import EDGES
from evoarch_nasbench201.space import CellSpace


def network(
    cell: Mapping[str, str] | str,
    classes: int = 10,
    *,
    in_channels: int = 3,
    channels: int = 16,
    cells_per_stage: int = 5,
) -> nn.Module:
    """Build the network of a cell. The defaults give the benchmark's CIFAR-10 network.

    Args:
        cell: A design with an operation for each edge, or an official string.
        classes: The number of outputs.
        in_channels: The channels of the input images.
        channels: The channels of the first stage. Each later stage doubles them.
        cells_per_stage: The number of cells in each of the three stages.

    Raises:
        UserError: The string is not a NAS-Bench-201 cell.
    """
    space = CellSpace()
    genotype = space.parse([cell])[0] if isinstance(cell, str) else space.genotype(dict(cell))
    operations = list(space.design(genotype).values())
    layers = [nn.Conv2d(in_channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)]
    for stage in range(3):
        if stage:
            layers.append(Reduction(channels))
            channels *= 2
        layers += [Cell(operations, channels) for _ in range(cells_per_stage)]
    head = [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *head, nn.Linear(channels, classes))


def _build_convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.ReLU(), convolution, nn.BatchNorm2d(outputs))


def _build_operation(name: str, channels: int) -> nn.Module:
    if name == "skip_connect":
        return nn.Identity()
    if name == "avg_pool_3x3":
        return nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False)
    return _build_convolution(channels, channels, {"nor_conv_1x1": 1, "nor_conv_3x3": 3}[name])


class Cell(nn.Module):
    def __init__(self, operations: list[str], channels: int) -> None:
        super().__init__()
        used = {edge: name for edge, name in zip(EDGES, operations, strict=True) if name != "none"}
        self.edges = list(used)
        self.operations = nn.ModuleList(_build_operation(name, channels) for name in used.values())

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        nodes = {0: batch}
        for (tail, head), operation in zip(self.edges, self.operations, strict=True):
            nodes[head] = nodes.get(head, 0) + operation(nodes[tail])
        return nodes[3] if self.edges else batch * 0


class Reduction(nn.Module):
    """The residual block between stages: half the resolution, twice the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        out_channels = 2 * channels
        self.main = nn.Sequential(
            _build_convolution(channels, out_channels, 3, 2),
            _build_convolution(out_channels, out_channels, 3),
        )
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(channels, out_channels, 1, bias=False)
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.main(batch) + self.shortcut(batch)
