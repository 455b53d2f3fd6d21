"""The paper's two mutations: one move, or 1 + Poisson of them."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evoarch import Floats, Genotypes, Ints, Mutation, Rng, Space, UserError, option
from evoarch.arrays import put_rows

_UNIT_STEPS = np.eye(3, dtype=np.int64)
STEPS = np.array(
    [
        *_UNIT_STEPS,
        *_UNIT_STEPS,
        *-_UNIT_STEPS,
        *-_UNIT_STEPS,
        *(new - old for old, new in itertools.permutations(_UNIT_STEPS, 2)),
    ]
)
"""Eighteen equally likely moves: a third add a block, a third remove one, a third modify one."""

POISSON_TAIL = 1e-10
MOVES_PER_LOOKUP = 3
"""Global mutation applies up to this many moves with one table look-up."""


class Moves(NamedTuple):
    """The distribution of a mutation, as its `moves()` returns it for `expected_runtime`."""

    steps: Ints
    """What each move adds to the triple. One that would make a count negative changes nothing."""

    chances: Floats
    """The probability of each move."""

    counts: Floats
    """The probability that an offspring takes 0, 1, 2, … independent moves."""


def _apply_moves(triples: Genotypes, moves: Ints) -> Genotypes:
    moved = STEPS.take(moves, axis=0)
    moved += triples
    if len(blocked := (moved.ravel() < 0).nonzero()[0]):
        blocked //= 3
        moved[blocked] = triples[blocked]
    return moved


@functools.cache
def _build_sequence_tables() -> tuple[Ints, Ints]:
    """Tabulate what each sequence of moves adds to a triple, after 1, 2, … of its moves.

    The change depends only on the counts capped at `MOVES_PER_LOOKUP`, because a larger count
    cannot reach 0 within a sequence.

    Returns:
        The distinct changes, and a flat array of indices into them by moves made, capped triple and
            sequence.
    """
    start = reached = np.indices((MOVES_PER_LOOKUP + 1,) * 3).reshape(3, -1).T
    shape, change_indices = (2 * MOVES_PER_LOOKUP + 1,) * 3, []
    for remaining_moves in reversed(range(MOVES_PER_LOOKUP)):
        start, reached = (triples.repeat(len(STEPS), axis=0) for triples in (start, reached))
        reached = _apply_moves(reached, np.arange(len(reached)) % len(STEPS))
        change_index = np.ravel_multi_index(tuple((reached - start).T + MOVES_PER_LOOKUP), shape)
        change_indices.append(change_index.astype(np.int16).repeat(len(STEPS) ** remaining_moves))
    return np.indices(shape).reshape(3, -1).T.copy() - MOVES_PER_LOOKUP, np.concatenate(
        change_indices
    )


def _apply_move_sequence(triples: Genotypes, extra_moves: Ints, rng: Rng) -> Genotypes:
    """Apply 1 + `extra_moves` random moves to each triple, at most `MOVES_PER_LOOKUP`."""
    changes, change_indices = _build_sequence_tables()
    capped = np.minimum(triples, MOVES_PER_LOOKUP).astype(np.uint8)
    base = np.uint8(MOVES_PER_LOOKUP + 1)
    table_index = rng.random(len(triples))
    table_index += ((extra_moves * base + capped[:, 0]) * base + capped[:, 1]) * base + capped[:, 2]
    table_index *= len(STEPS) ** MOVES_PER_LOOKUP
    moved = changes.take(change_indices.take(table_index.astype(np.intp)), axis=0)
    moved += triples
    return moved


@dataclass
class Local(Mutation):
    """Adds, removes or modifies one block of a UNIFORM network."""

    def setup(self, space: Space) -> None:
        if [gene.kind for gene in space.genes] != ["count"] * 3:
            raise UserError(
                f"mutation={type(self).__name__.lower()} moves UNIFORM's blocks, and does not suit "
                "this space. Use bitwise or one_bit."
            )
        super().setup(space)

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        return _apply_moves(genotypes, (rng.random(len(genotypes)) * len(STEPS)).astype(np.intp))

    def moves(self) -> Moves:
        return Moves(STEPS, np.full(len(STEPS), 1 / len(STEPS)), np.array([0.0, 1.0]))


@dataclass
class Global(Local):
    """Makes 1 + Poisson(mean) local moves."""

    mean: float = option(
        1.0, "the Poisson mean of the number of moves after the first", low=0, high=100
    )

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        draws, cumulative = rng.random(len(genotypes)), self._cumulative_move_counts
        extra_moves = np.add.reduce(draws >= cumulative[1:MOVES_PER_LOOKUP, None], dtype=np.uint8)
        offspring = _apply_move_sequence(genotypes, extra_moves, rng)
        rows = (draws >= cumulative[MOVES_PER_LOOKUP]).nonzero()[0]
        remaining_moves = cumulative.searchsorted(draws.take(rows), "right") - (
            MOVES_PER_LOOKUP + 1
        )
        while len(rows):
            moved = _apply_move_sequence(
                offspring.take(rows, axis=0), np.minimum(remaining_moves, MOVES_PER_LOOKUP - 1), rng
            )
            put_rows(offspring, rows, moved)
            has_more = remaining_moves >= MOVES_PER_LOOKUP
            rows, remaining_moves = rows[has_more], remaining_moves[has_more] - MOVES_PER_LOOKUP
        return offspring

    @functools.cached_property
    def _cumulative_move_counts(self) -> Floats:
        return self.moves().counts.cumsum()

    def moves(self) -> Moves:
        counts = [0.0, math.exp(-self.mean)]
        while 1 - sum(counts) > POISSON_TAIL or len(counts) <= MOVES_PER_LOOKUP:
            counts.append(counts[-1] * self.mean / (len(counts) - 1))
        return super().moves()._replace(counts=np.array(counts))
