"""Population-based training (Jaderberg et al., 2017), asynchronous and planned for the budget.

Each member of the population trains in segments. After a segment, it is compared with the others
at the same step. A poor member is replaced by a clone of a good one, with mutated settings.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evoarch import Floats, Genotypes, SingleRunAlgorithm, Spending, Toolbox, UserError, option
from evoarch.errors import unknown
from evoarch.training.cloning import CloningAlgorithm, FinishedTrial, Origin

DEFAULT_SEGMENT_COUNT = 10
MAX_DEFAULT_POPULATION = 32
PARENT_FRACTION = 0.25
"""A clone's parent is drawn from this best fraction of the members at its step."""

RESAMPLE_PROBABILITY = 0.1
MUTATION_ATTEMPTS = 64


@dataclass(eq=False)
class Member:
    """A member of the population between two segments."""

    step: int
    fitness: float
    trial_id: int
    genotype: Genotypes


@dataclass
class PopulationBasedTraining(SingleRunAlgorithm, CloningAlgorithm):
    """Clones good trials and mutates their settings during training, which evolves a schedule."""

    population: int | None = option(
        None,
        "the most trainings at a time; by default as many as the budget pays for, up to 32",
        low=2,
        high=10_000,
    )
    interval: int | None = option(
        None, "the steps between two selections; by default a tenth of a training", low=1
    )
    genes: list[str] = option(
        [], "the genes that change during training; by default the floats, or else all genes"
    )
    replaced: float = option(
        0.5, "the worst fraction of the population, which each selection replaces", low=0, high=0.9
    )
    step_size: float = option(
        0.2, "the standard deviation of a mutation, as a fraction of a gene's range", low=0, high=1
    )

    title = "Population-based training"
    asynchronous = True
    end_reason = "budget"

    def check(self, toolbox: Toolbox) -> None:
        self._find_mutable_genes(toolbox)

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self._is_mutable = self._find_mutable_genes(toolbox)
        self._total_steps: int | None = None
        self._running: dict[int, Origin] = {}
        self._waiting: list[Member] = []
        self._members_by_step: dict[int, list[Member]] = {}
        self._has_result, self._accepts_members = False, True
        self._segment_count, self._initial_share = 0, 0.0

    def ask(self) -> Genotypes | None:
        raise NotImplementedError

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        raise NotImplementedError

    def ask_segment(self, trial_id: int, spending: Spending) -> tuple[Genotypes, Origin] | None:
        if not self._segment_count:
            self._initial_share = spending.share
        segment_cost = (spending.share - self._initial_share) / max(self._segment_count, 1)
        affordable_count = (1 - spending.share) / segment_cost + 1e-6 if segment_cost else math.inf
        is_last = not self._has_result and (
            spending.last or affordable_count < len(self._running) + 2
        )
        if not (self._waiting or self._running):  # the next population starts
            self._members_by_step, self._accepts_members = {}, True
        if not (is_last and self._waiting) and self._can_add_member(affordable_count):
            parent_id, step, genotype = None, 0, self.toolbox.sample(1)[0]
        elif member := self._select_waiting_member(affordable_count, is_last):
            self._accepts_members &= not self._total_steps
            parent = self._select_parent(member)
            is_clone = parent is not member
            genotype = self._mutate_settings(parent.genotype) if is_clone else member.genotype
            parent_id, step = parent.trial_id, member.step
            is_last |= bool(self._total_steps) and not (self._waiting or self._running)
        else:
            return None
        origin = Origin(parent_id, step, True, None if is_last else self._find_end_step(step))
        self._running[trial_id] = origin
        self._segment_count += 1
        return genotype, origin

    def tell_segment(self, trial: FinishedTrial) -> None:
        origin = trial.origin
        if trial.state == "complete":
            if origin.is_segment and not trial.lineage_steps:
                raise UserError(
                    "population_based_training needs a function that reports its steps and "
                    "continues from checkpoints, as evoarch_torch.iterate_epochs does."
                )
            self._has_result = True
            self._total_steps = self._total_steps or trial.lineage_steps
        self._total_steps = self._total_steps or trial.declarations.get("total_steps")
        if not origin.is_segment:
            return
        if self._running.pop(trial.id, None) is None and origin.parent_id:
            self._remove_continued_member(origin)
        if trial.state == "stopped" and trial.lineage_steps == origin.end_step:
            member = Member(trial.lineage_steps, float(trial.fitness[0]), trial.id, trial.genotype)
            self._waiting.append(member)
            self._members_by_step.setdefault(member.step, []).append(member)
        elif trial.state == "failed" and origin.parent_id:
            if not trial.step_count:  # the parent's checkpoint may be unusable
                peers = self._members_by_step.get(origin.start_step, [])
                peers[:] = [peer for peer in peers if peer.trial_id != origin.parent_id]
            self._waiting.append(Member(origin.start_step, -math.inf, trial.id, trial.genotype))
        self._waiting = [member for member in self._waiting if self._rank_peers(member.step)]

    def get_parent_ids(self) -> set[int]:
        parents, member_steps = list(self._waiting), self._list_member_steps()
        for step, members in self._members_by_step.items():
            if self._accepts_members and member_steps:
                parents += members
            elif behind_count := sum(member_step <= step for member_step in member_steps):
                count = math.ceil(PARENT_FRACTION * (len(members) + behind_count))
                parents += self._rank_peers(step)[:count]
        return {member.trial_id for member in parents}

    def _find_mutable_genes(self, toolbox: Toolbox) -> NDArray[np.bool_]:
        space = toolbox.space
        if not self.genes:
            return space.continuous if space.continuous.any() else np.ones_like(space.continuous)
        is_mutable = np.zeros_like(space.continuous)
        for name in self.genes:
            prefixes = (f"{name}.", f"{name}[")
            matches = [gene.name == name or gene.name.startswith(prefixes) for gene in space.genes]
            if not any(matches):
                raise unknown("gene in algorithm.genes", name, (gene.name for gene in space.genes))
            is_mutable |= matches
        return is_mutable

    def _list_member_steps(self) -> list[int]:
        running_steps = [origin.start_step for origin in self._running.values()]
        return [*running_steps, *(member.step for member in self._waiting)]

    def _get_interval(self) -> float:
        """Until the length of a training is known, the default is one step."""
        return self.interval or max((self._total_steps or 0) / DEFAULT_SEGMENT_COUNT, 1)

    def _find_end_step(self, step: int) -> int | None:
        """Return the first selection after `step`, or None if the training ends before it."""
        interval = self._get_interval()
        end_step = math.ceil(math.floor(step / interval + 1 + 1e-9) * interval - 1e-9)
        return end_step if end_step < (self._total_steps or math.inf) else None

    def _count_remaining_segments(self, steps: list[int]) -> float:
        """Count the segments that members at `steps` still need. Running ones are started."""
        total_steps, interval = self._total_steps or 0, self._get_interval()
        return sum((total_steps - step) / interval for step in steps) - len(self._running)

    def _can_add_member(self, affordable_count: float) -> bool:
        """The first member runs ahead until it has shown the length and the cost of a training."""
        steps = self._list_member_steps()
        has_capacity = len(steps) < (self.population or MAX_DEFAULT_POPULATION)
        if not self._total_steps:
            return has_capacity and not self._waiting
        # The budget may end one segment early, which leaves only the worst member unfinished.
        is_affordable = self._count_remaining_segments([*steps, 0]) <= affordable_count + 1
        is_first = not (steps or self._has_result)
        return is_first or (self._accepts_members and has_capacity and is_affordable)

    def _select_waiting_member(self, affordable_count: float, is_last: bool) -> Member | None:
        """Take the best of the members that are furthest behind. Drop those beyond the budget."""
        waiting, direction = self._waiting, 1 if self._total_steps and not is_last else -1
        waiting.sort(key=lambda member: (direction * member.step, -member.fitness))
        while len(waiting) > 1 and (
            self._count_remaining_segments(self._list_member_steps()) > affordable_count + 1
        ):
            waiting.remove(max(waiting, key=self._compute_rank_fraction))
        return waiting.pop(0) if waiting else None

    def _rank_peers(self, step: int) -> list[Member]:
        """Return the members that have reached `step` without diverging, best first."""
        peers = (peer for peer in self._members_by_step.get(step, ()) if peer.fitness > -math.inf)
        return sorted(peers, key=lambda peer: -peer.fitness)

    def _compute_rank_fraction(self, member: Member) -> float:
        """Return the fraction of its peers that rank above `member`, or 1 if it is unusable."""
        peer_ids = [peer.trial_id for peer in self._rank_peers(member.step)]
        if member.trial_id not in peer_ids:
            return 1.0
        return peer_ids.index(member.trial_id) / len(self._members_by_step[member.step])

    def _select_parent(self, member: Member) -> Member:
        """Exploit: return `member` itself, or a better one if it is among the worst."""
        rank_fraction = self._compute_rank_fraction(member)
        is_selection_step = self._find_end_step(member.step - 1) == member.step
        if rank_fraction < 1 and (rank_fraction < 1 - self.replaced or not is_selection_step):
            return member
        peers = self._rank_peers(member.step)
        return peers[self.toolbox.rng.integers(math.ceil(PARENT_FRACTION * len(peers)))]

    def _mutate_settings(self, genotype: Genotypes) -> Genotypes:
        """Explore: move each number by a normal step, and resample a gene now and then."""
        space, rng = self.toolbox.space, self.toolbox.rng
        shape = (MUTATION_ATTEMPTS, len(genotype))
        ranges = np.where(space.continuous, 1, space.sizes - 1)
        moved = genotype + space.numeric * rng.normal(0, self.step_size, shape) * ranges
        moved = np.clip(np.where(space.continuous, moved, np.rint(moved)), 0, ranges)
        is_resampled = rng.random(shape) < RESAMPLE_PROBABILITY
        moved = np.where(is_resampled, space.sample(MUTATION_ATTEMPTS, rng), moved)
        candidates = np.where(self._is_mutable, moved, genotype).astype(space.dtype)
        is_new = space.keys(candidates) != space.keys(genotype[None])
        allowed = (
            row for row in candidates[is_new] if self.toolbox.region.is_allowed(row[None])[0]
        )
        return next(allowed, genotype)

    def _remove_continued_member(self, origin: Origin) -> None:
        """After a restart, take the member that a recorded segment continued or replaced."""
        if members := [member for member in self._waiting if member.step == origin.start_step]:
            continued = min(members, key=lambda m: (m.trial_id != origin.parent_id, m.fitness))
            self._waiting = [member for member in self._waiting if member is not continued]
