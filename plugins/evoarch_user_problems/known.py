"""The warm start: earlier results count if they fit the space, and are hints otherwise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evoarch import Objective, Space, UserError
from evoarch.identity import digest
from evoarch.spaces import DeclaredSpace, Fitter
from evoarch.training import Known, outcome_of
from evoarch_user_problems.known_sources import read_known_rows


class WarmStart(NamedTuple):
    """The results and hints that a search starts from."""

    results: list[Known]
    hints: list[Known]
    note: str
    """A message with their counts."""


def load_warm_start(
    known: Any, space: Space, objectives: Sequence[Objective], fidelity: Any
) -> WarmStart:
    """Read earlier results, and separate those that count from those that only guide the search.

    Args:
        known: The value of `problem.known`.
        space: The space of the new search.
        objectives: The objectives that a training measures.
        fidelity: The full fidelity, or None if the search has no fidelities.

    Raises:
        UserError: If a source cannot be read, or does not have the `objectives`.
    """
    fitter = Fitter(space) if isinstance(space, DeclaredSpace) else None
    results, hints, reason_counts = list[Known](), list[Known](), Counter[str]()
    keys = [objective.name for objective in objectives]
    for row in read_known_rows(known, space, fitter.paths if fitter else (), objectives):
        if fitter:
            design, reason = fitter(row.design, row.from_table)
        else:
            design, reason = _canonicalize_design(row.design, space), ""
        if not _is_same_fidelity(row.fidelity, fidelity):
            reason = f"at the fidelity {row.fidelity}"
        reason = row.exclusion_reason or reason
        if not reason:
            results.append(Known(design, row.returned, row.directory))
        elif not outcome_of(row.returned, 0, keys).error:
            reason_counts[reason] += 1
            hints.append(Known(design, row.returned))
    note = f"Known results: {len(results):,} count"
    if hints:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts.most_common(3))
        note += f", and {len(hints):,} only guide the search ({reasons})"
    return WarmStart(
        _merge_duplicates(results, space, keys),
        _merge_duplicates(hints, space, keys),
        "" if known is None else f"{note}.",
    )


def _is_same_fidelity(stored: Any, requested: Any) -> bool:
    if stored is None or requested is None:
        return True
    return stored == requested or digest(stored) == digest(requested)


def _canonicalize_design(design: dict[str, Any], space: Space) -> dict[str, Any]:
    try:
        return space.design(space.genotype(design))
    except (UserError, KeyError, ValueError) as error:
        raise UserError(f"The known design {design} is not in the space: {error}") from None


def _merge_duplicates(rows: list[Known], space: Space, keys: Sequence[str]) -> list[Known]:
    """Return one result per architecture, in an order that is independent of that of `rows`."""
    rows_by_architecture = defaultdict(list)
    for row in rows:
        architecture = int(space.keys(space.genotype(row.design)[None])[0])
        rows_by_architecture[architecture].append(row)
    return [_compute_mean(group, keys) for _, group in sorted(rows_by_architecture.items())]


def _compute_mean(rows: list[Known], keys: Sequence[str]) -> Known:
    """Average the successful rows. The directory is that of the row nearest to the mean."""
    if len(rows) == 1:
        return rows[0]
    rows = sorted(rows, key=lambda row: (str(row.design), str(row.returned), str(row.folder)))
    outcomes = [(row, outcome_of(row.returned, 0, keys)) for row in rows]
    successful = [(row, outcome.numbers) for row, outcome in outcomes if not outcome.error]
    if len(successful) < 2:
        return successful[0][0] if successful else rows[0]
    means = {
        name: float(np.mean([numbers[name] for _, numbers in successful if name in numbers]))
        for name in dict.fromkeys(name for _, numbers in successful for name in numbers)
    }
    candidates = [pair for pair in successful if pair[0].folder] or successful
    nearest, _ = min(candidates, key=lambda pair: abs(pair[1][keys[0]] - means[keys[0]]))
    return nearest._replace(returned=means)
