"""The runtime bounds that the paper proves."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Bounds(NamedTuple):
    """Bounds on the expected generations: in total, and from above for each phase."""

    lower: float
    upper: float
    phase1: float
    phase2: float


# For local mutation the theorem states 63n/4, although its two phases add up to 9n.
PER_SECTOR = {"local": Bounds(3 / 4, 63 / 4, 9 / 4, 27 / 4), "global": Bounds(1 / 5, 15, 3, 12)}


def proven_bounds(n: int, mutation: str) -> Bounds:
    """Return the proven bounds for (1+1)-ENAS with s = n/4 and a Poisson mean of 1.

    Args:
        n: The number of sectors.
        mutation: `"local"` or `"global"`.
    """
    return Bounds(*(n * factor for factor in PER_SECTOR[mutation]))


def is_exact_one_plus_one(settings: Mapping[str, Any]) -> bool:
    """Return whether a job is a (1+1) on the noise-free fitness, with no limits or target."""
    is_restricted = (
        any(key.startswith("limits.") for key in settings) or "budget.target" in settings
    )
    return settings["algorithm"] == "one_plus_one" and not (
        is_restricted or "problem.samples" in settings
    )


def get_applicable_bounds(settings: Mapping[str, Any]) -> Bounds | None:
    """Return the bounds if a job's settings meet the theorems' conditions, or else None."""
    n, mutation = settings["problem.n"], settings.get("mutation", "")
    theorem_applies = (
        is_exact_one_plus_one(settings)
        and mutation in PER_SECTOR
        and settings["problem.s"] == n // 4
        and settings.get("mutation.mean", 1) == 1
        and not settings["algorithm.strict"]
    )
    return proven_bounds(n, mutation) if theorem_applies else None
