"""The classifier that a triple stands for: an OR of ANDs of threshold neurons."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from evoarch import Floats, Mask, UserError
from evoarch_uniform.fitness import check_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Neuron = tuple[float, float]
"""An angle φ and a bias β. It fires when x·cos φ + y·sin φ ≥ β."""

COLOURS = {"A": "#e69f00", "B": "#0072b2", "C": "#009e73"}


def compute_task_labels(n: int, points: Floats) -> Mask:
    """Return the true class of each (x, y) in the unit disc, for the task with `n` sectors."""
    x, y = np.moveaxis(np.asarray(points), -1, 0)
    sector = np.floor(np.arctan2(y, x) / (2 * np.pi) * n) % n + 1
    middle = (sector - 0.5) * 2 * np.pi / n
    in_segment = x * np.cos(middle) + y * np.sin(middle) >= np.cos(np.pi / n)
    return np.select([sector % 2 == 0, sector % 4 == 3], [in_segment, True], ~in_segment)


class Network:
    """The perfectly trained network of `triple` = (nA, nB, nC) blocks."""

    def __init__(self, n: int, triple: tuple[int, int, int]) -> None:
        check_size(n)
        if min(triple) < 0:
            raise UserError(f"A count of blocks cannot be negative: {triple}.")
        self.n, (a, b, c) = n, map(int, triple)
        segments, full_sectors, triangles = range(2, n + 1, 2), range(3, n, 4), range(1, n, 4)
        preferred_sectors = {
            "A": (a, [*segments, *full_sectors[b:]]),
            "B": (b, [*full_sectors, *triangles[c:]]),
            "C": (c, [*triangles, *full_sectors[b:]]),
        }
        self.blocks = [
            (kind, sector)
            for kind, (count, sectors) in preferred_sectors.items()
            for sector in itertools.islice(itertools.cycle(sectors), count)
        ]
        """The kind and the sector of each block. Surplus blocks duplicate others."""

    def get_neurons(self, kind: str, sector: int) -> list[Neuron]:
        low, middle, high = self._get_angles(sector)
        chord = math.cos(math.pi / self.n)
        sides = [(low + math.pi / 2, 0.0), (high - math.pi / 2, 0.0)]
        return {"A": [(middle, chord)], "B": sides, "C": [*sides, (middle + math.pi, -chord)]}[kind]

    def __call__(self, points: Floats) -> Mask:
        """Classify each (x, y) in `points`."""
        x, y = np.moveaxis(np.asarray(points), -1, 0)
        positive = np.zeros(x.shape, dtype=bool)
        for block in set(self.blocks):
            fires = [
                x * math.cos(phi) + y * math.sin(phi) >= beta
                for phi, beta in self.get_neurons(*block)
            ]
            positive |= np.logical_and.reduce(fires)
        return positive

    def draw(self, task: "Axes", covered: "Axes") -> None:
        """Draw the task's positive points on `task`, and what the blocks cover on `covered`."""
        positive = {sector: "ACAB"[sector % 4] for sector in range(1, self.n + 1)}
        for sector, kind in positive.items():
            task.fill(*self._compute_outline(kind, sector), color="#777777", linewidth=0)
        labelled = set()
        for kind, sector in sorted(set(self.blocks)):
            label = None if kind in labelled else f"{kind} blocks"
            covered.fill(
                *self._compute_outline(kind, sector), color=COLOURS[kind], linewidth=0, label=label
            )
            labelled.add(kind)
        circle = np.linspace(0, 2 * np.pi, 361)
        for axes, title in ((task, "positive points"), (covered, "covered by the network")):
            axes.plot(np.cos(circle), np.sin(circle), color="black", linewidth=0.5)
            axes.set(
                aspect="equal",
                title=title,
                xlabel="x",
                ylabel="y",
                xticks=(-1, 0, 1),
                yticks=(-1, 0, 1),
            )
            axes.grid(visible=False)

    def _get_angles(self, sector: int) -> tuple[float, float, float]:
        width = 2 * math.pi / self.n
        return (sector - 1) * width, (sector - 0.5) * width, sector * width

    def _compute_outline(self, kind: str, sector: int) -> tuple[Floats, Floats]:
        low, _, high = self._get_angles(sector)
        angles = np.linspace(low, high, 2 if kind == "C" else 16)
        centre = [] if kind == "A" else [0.0]
        return np.append(np.cos(angles), centre), np.append(np.sin(angles), centre)
