"""The accuracy of a network of (nA, nB, nC) blocks, in closed form."""

import math

import numpy as np

from evoarch import Floats, Genotypes, UserError

MAX_SECTORS = 100_000_000
"""Up to this n, a fitness level is an integer that a double represents exactly."""


def check_size(n: int) -> None:
    """Raise a UserError unless `n` is a multiple of 4 and at least 8."""
    if n % 4 or n < 8:
        nearest = " or ".join(map(str, sorted({max(n - n % 4, 8), max(n - n % 4 + 4, 8)})))
        raise UserError(f"n must be a multiple of 4 and at least 8, not {n}. Try {nearest}.")


def compute_coverage(n: int, triples: Genotypes) -> tuple[Floats, Floats]:
    """Compute the paper's i and j: positive triangles covered, and segments won less those lost.

    They are integers, stored as doubles to avoid conversions in the callers.
    """
    counts, quarter = triples.T.astype(np.float64, order="C"), n / 4
    a, b, c = counts[0], counts[1], counts[2]
    covered_sectors = np.minimum(b, quarter)
    lost_segments = np.minimum(b - covered_sectors, np.maximum(quarter - c, 0.0))
    return np.minimum(b + c, 2 * quarter), np.minimum(
        a + covered_sectors, 3 * quarter
    ) - lost_segments


def compute_level(n: int, triangles: Floats, segments: Floats) -> Floats:
    """Compute an integer that orders networks as their accuracy does, without rounding.

    One triangle outweighs all segments.
    """
    return triangles * (3 * n / 4 + 1) + segments


def compute_optimal_level(n: int) -> int:
    return n // 2 * (3 * n // 4 + 1) + 3 * n // 4


def compute_accuracy(n: int, triangles: Floats, segments: Floats) -> Floats:
    """Compute the accuracy, which is exactly 1 at an optimum and below 1 everywhere else."""
    triangle_area = math.sin(2 * math.pi / n) / 2 / math.pi
    segment_area = 1 / n - triangle_area
    accuracies = 1 - ((n / 2 - triangles) * triangle_area + (3 * n / 4 - segments) * segment_area)
    if segment_area < 1e-15:
        accuracies[(accuracies >= 1) & (segments < 3 * n // 4)] = math.nextafter(1, 0)
    return accuracies
