"""The exact expected runtime of (1+1)-ENAS, from its Markov chain.

The block counts are unbounded, but beyond (3n/4, n/2, n/2) a further block changes no fitness. So
the chain is truncated to a box that is a margin larger, and counts are clipped to it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from evoarch import Floats, UserError
from evoarch_uniform.fitness import (
    check_size,
    compute_coverage,
    compute_level,
    compute_optimal_level,
)
from evoarch_uniform.mutation import Local, Moves

MARGIN = 9
TOLERANCE = 1e-9
MAX_STATES = 2_550_000
"""For mutations of a single move: local mutation up to n = 220."""

MAX_WORK = 3.3e8
"""States × levels × moves, for mutations of several moves: global mutation up to n = 40."""


class Exact(NamedTuple):
    """The result of `expected_runtime`."""

    generations: float
    """Infinite if the optimum may never be reached."""

    error: float
    """An estimate of the truncation error: the change when the margin is a third smaller, plus a
    bound for the neglected probability mass.
    """


def expected_runtime(
    n: int, mutation: Any = None, s: int | None = None, strict: bool = False
) -> Exact:
    """Compute the expected number of generations until (1+1)-ENAS finds an optimum.

    Args:
        n: The number of sectors, a multiple of 4.
        mutation: Any operator with a `moves()` method. The default is `Local()`.
        s: The largest initial block count. The default is n/4.
        strict: Whether an offspring must be strictly fitter to replace its parent.

    Raises:
        UserError: An argument is invalid, or the chain is too large to solve.
    """
    check_size(n)
    if not hasattr(mutation := mutation or Local(), "moves"):
        raise UserError(f"{type(mutation).__name__} does not state its move probabilities.")
    moves, s = mutation.moves(), n // 4 if s is None else s
    if s < 0 or not np.allclose([np.sum(moves.chances), np.sum(moves.counts)], 1):
        raise UserError("s must be at least 0, and a mutation's chances must add up to 1.")
    margin = _compute_margin(moves)
    if compute_relative_cost(n, s, moves) > 1:
        raise UserError(
            f"The chain for n = {n:,} is too large to solve. The limit is n = 220 for local "
            "mutation and n = 40 for global, and lower for a larger s or more moves."
        )
    fine = Chain(n, s, moves, strict, margin).solve()
    if fine == math.inf:
        return Exact(fine, 0.0)
    coarse = Chain(n, s, moves, strict, margin - margin // 3).solve()
    neglected = TOLERANCE * fine + abs(1 - float(np.sum(moves.counts))) * fine**2
    return Exact(fine, abs(fine - coarse) + neglected)


def compute_relative_cost(n: int, s: int, moves: Moves) -> float:
    """Compute the size of a chain, as a fraction of the largest that is solved."""
    states = math.prod(_compute_box_shape(n, s, _compute_margin(moves)))
    if len(moves.counts) <= 2:
        return states / MAX_STATES
    return states * compute_optimal_level(n) * len(moves.counts) / MAX_WORK


def _compute_margin(moves: Moves) -> int:
    mean_moves = float(np.arange(len(moves.counts)) @ moves.counts)
    return math.ceil(MARGIN * np.abs(moves.steps).max() * max(mean_moves / 2, 1) ** 0.5)


def _compute_box_shape(n: int, s: int, margin: int) -> tuple[int, ...]:
    return tuple(max(saturation, s) + margin + 1 for saturation in (3 * n // 4, n // 2, n // 2))


class Chain:
    """The Markov chain of the parent's block counts, with states as flat indices of the box."""

    def __init__(self, n: int, s: int, moves: Moves, strict: bool, margin: int) -> None:
        box = _compute_box_shape(n, s, margin)
        states = np.indices(box, dtype=np.int32).reshape(3, -1)
        self.levels = compute_level(n, *compute_coverage(n, states.T))
        self.initial_distribution: Any = (states <= s).all(axis=0) / (s + 1) ** 3
        self.is_unsolved = self.levels < compute_optimal_level(n)
        self.counts, self.strict, self.max_steps = moves.counts, strict, 1000 * n
        steps, step_indices = np.unique(moves.steps, axis=0, return_inverse=True)
        self.chances = np.bincount(step_indices.ravel(), moves.chances)
        self.targets = np.stack([_compute_targets(box, step) for step in steps], axis=1)
        """Where each move leads from each state."""

    def solve(self) -> float:
        """Return the expected generations, which are infinite if the optimum may not be reached."""
        return self._solve_by_steps() if len(self.counts) <= 2 else self._solve_by_levels()

    def _build_transition_matrix(self, targets: np.ndarray, probabilities: Floats) -> Any:
        """Build the sparse matrix that moves probability mass from each state to its targets."""
        from scipy import sparse

        size, width = targets.shape
        starts = np.arange(0, targets.size + 1, width, dtype=np.int32)
        matrix = sparse.csc_array(
            (probabilities.ravel(), targets.ravel(), starts), (size, size), copy=True
        )
        matrix.eliminate_zeros()
        return matrix.tocsr()

    def _solve_by_steps(self) -> float:
        """Solve for one move per offspring, by propagating mass along accepted moves."""
        gain = self.levels[self.targets] - self.levels[:, None]
        moving = self.targets != np.arange(len(gain))[:, None]
        accepted = moving & (gain > 0 if self.strict else gain >= 0) & self.is_unsolved[:, None]
        probabilities = accepted * (self.chances * self.counts[-1])
        exit_probability = probabilities.sum(axis=1)
        absorbing_states = np.flatnonzero(self.is_unsolved & (exit_probability == 0))
        waiting_times = np.divide(
            1, exit_probability, out=np.zeros_like(exit_probability), where=exit_probability > 0
        )
        jump = self._build_transition_matrix(
            self.targets, probabilities * waiting_times[:, None] * self.is_unsolved[self.targets]
        )
        mass = self.initial_distribution * self.is_unsolved
        visits = np.zeros_like(mass)
        for step in range(self.max_steps):
            visits += mass
            if step % 8 == 0 and (visits[absorbing_states].any() or mass.sum() < TOLERANCE):
                return (
                    math.inf
                    if visits[absorbing_states].any()
                    else float((visits * waiting_times).sum())
                )
            mass = jump @ mass
        return math.inf

    def _solve_by_levels(self) -> float:
        """Solve for several moves per offspring, one fitness level at a time.

        The offspring's transition matrix is too dense to store, so it is applied as a polynomial in
        the matrix of one move.
        """
        from scipy.sparse.linalg import LinearOperator, gmres

        move = self._build_transition_matrix(
            self.targets, np.broadcast_to(self.chances, self.targets.shape)
        )
        inflow, total = self.initial_distribution.copy(), 0.0

        def apply_mutation(matrix: Any, vector: Floats) -> Any:
            result = self.counts[-1] * vector
            for probability in self.counts[-2::-1]:
                result = matrix @ result + probability * vector
            return result

        for value in np.unique(self.levels[self.is_unsolved]):
            level_states, above = np.flatnonzero(self.levels == value), self.levels > value
            if not inflow[level_states].any():
                continue
            accepted = above if self.strict else self.levels >= value
            exit_probability = apply_mutation(move.T, accepted.astype(float))[level_states]

            def compute_offspring_mass(
                visits: Floats, level_states: np.ndarray = level_states
            ) -> Any:
                mass = np.zeros(len(self.levels))
                mass[level_states] = visits
                return apply_mutation(move, mass)

            if self.strict:
                visits = inflow[level_states] / np.maximum(exit_probability, 1e-300)
                failed = not exit_probability.all()
            else:
                system = LinearOperator(
                    (len(level_states), len(level_states)),
                    lambda x, level_states=level_states, exit_probability=exit_probability: (
                        exit_probability * x - compute_offspring_mass(x)[level_states]
                    ),
                    dtype=float,
                )
                visits, failed = gmres(
                    system,
                    inflow[level_states],
                    rtol=0,
                    atol=TOLERANCE / 10,
                    restart=60,
                    maxiter=10,
                )
            if failed:
                return math.inf
            total += visits.sum()
            inflow += compute_offspring_mass(visits) * above
        return float(total)


def _compute_targets(box: tuple[int, ...], step: np.ndarray) -> np.ndarray:
    moved = np.ix_(
        *(
            np.arange(size, dtype=np.int32) + int(change)
            for size, change in zip(box, step, strict=True)
        )
    )
    a, b, c = (np.minimum(axis, size - 1) for axis, size in zip(moved, box, strict=True))
    staying = np.arange(math.prod(box), dtype=np.int32).reshape(box)
    return np.where((a < 0) | (b < 0) | (c < 0), staying, (a * box[1] + b) * box[2] + c).ravel()
