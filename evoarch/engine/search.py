"""Connects an algorithm with the cache and the tracker. Both loops use it."""

import itertools
from collections.abc import Callable

import numpy as np

from evoarch.algorithm import Algorithm, Spending
from evoarch.arrays import Floats, Genotypes, Mask
from evoarch.config.job import Job
from evoarch.engine.adapter import SingleRunAdapter
from evoarch.engine.cache import REJECTED_SLOT, Cache
from evoarch.engine.lineage import Lineage
from evoarch.engine.requests import Chunk, EvaluatedBatch, Proposal, Request
from evoarch.engine.tracker import RunBatch, Tracker
from evoarch.errors import UserError
from evoarch.fitness import Scorer
from evoarch.problem import Evaluation
from evoarch.storage.trials import FULL_FIDELITY

MAX_UNPAID_QUERIES = 100_000
"""A run has stalled after this many consecutive queries that needed no evaluation."""

MAX_QUERIES_WHILE_PENDING = 1_000
"""After this many such queries, a run waits for a pending evaluation."""


class Search:
    """Turns the algorithm's proposals into requests, and their evaluations into its fitness."""

    def __init__(self, job: Job, run_batch: RunBatch, restart_count: int = 0) -> None:
        self._job, self._run_batch, self._region = job, run_batch, job.region
        self.component = job.copy_component("algorithm")
        is_lockstep = isinstance(self.component, Algorithm)
        self.algorithm = self.component if is_lockstep else SingleRunAdapter(self.component)
        toolbox = job.create_toolbox(run_batch.first_run, restart_count)
        self.algorithm.start(toolbox, run_batch.lane_count)
        self._genealogy = toolbox.genealogy
        self._is_multi_fidelity = len(job.fidelities) > 1
        self.cache = Cache(len(job.problem.objectives)) if job.general.cache else None
        self.scorer = Scorer(job.problem.space, job.problem.objectives, job.limits)
        self.tracker = Tracker(job, run_batch)
        self.lineage = Lineage(toolbox) if job.general.lineage else None
        self.observers: list[Callable[[EvaluatedBatch], None]] = (
            [self.lineage.record_batch] if self.lineage else []
        )
        self.pending_count = self._open_proposal_count = self._query_count = 0
        self._partial_proposal: Proposal | None = None
        self._blocked_requests: list[Request] = []
        self._can_stall = self.cache is not None or self._region.constrained
        self._next_stall_check = MAX_UNPAID_QUERIES
        self._last_paid_query = np.zeros(run_batch.lane_count, dtype=np.int64)

    def add_plugin_observers(self) -> None:
        """From now on, pass paid evaluations to the plugins that implement `evoarch_evaluated`."""
        hook, run_batch = self._job.registry.hook.evoarch_evaluated, self._run_batch

        def call_hook(batch: EvaluatedBatch) -> None:
            is_new = (batch.lanes >= run_batch.stored_count) & (batch.lanes < run_batch.run_count)
            if len((new := batch.select_rows(is_new)).lanes):
                runs = run_batch.first_run + new.lanes
                hook(job=self._job, runs=runs, genotypes=new.genotypes, evaluation=new.evaluation)

        self.observers += [call_hook] if hook.get_hookimpls() else []

    def get_next_request(self, spending: Spending | None = None) -> Request | None:
        """Return what to evaluate next, or None if the runs have ended or wait for a result.

        A multi-fidelity algorithm needs `spending` to choose the fidelity.
        """
        for query_count in itertools.count():
            if self._query_count >= self._next_stall_check and not self.pending_count:
                self._stop_stalled_runs()
            max_size = self.tracker.count_startable(self.pending_count)
            if max_size < 1 or (self.pending_count and query_count > MAX_QUERIES_WHILE_PENDING):
                break
            if (proposal := self._partial_proposal or self._get_next_proposal(spending)) is None:
                break
            request = self._take_chunk(proposal, max_size)
            if len(request.lanes):
                self.pending_count += 1
                return request
            self._answer_from_cache(request)
        return None

    def create_request(
        self, genotype: Genotypes, fidelity_index: int = FULL_FIDELITY
    ) -> Request | None:
        """Request a genotype that the algorithm did not propose. None if it needs no evaluation."""
        proposal = Proposal(np.arange(1), genotype.reshape(1, 1, -1), False, fidelity_index)
        request = self._build_request(proposal, None)
        self.pending_count += len(request.lanes)
        return request if len(request.lanes) else None

    def record_result(self, request: Request, evaluation: Evaluation) -> None:
        """Charge `evaluation` to the budget, and tell the algorithm its fitness."""
        fitness = self.scorer(request.genotypes, evaluation)
        if (is_counted := self.track_evaluation(request, evaluation, fitness)) is not None:
            fitness = np.where(is_counted, fitness.T, -np.inf).T
        self.complete_request(request, fitness)

    def track_evaluation(
        self, request: Request, evaluation: Evaluation, fitness: Floats
    ) -> Mask | None:
        """Charge `evaluation`. Return which rows are within the budget, or None if all are."""
        one_per_lane = request.column_count == 1
        batch = EvaluatedBatch(request.lanes, request.genotypes, evaluation, fitness, one_per_lane)
        is_counted = self.tracker.record_batch(batch)
        for observe in self.observers:
            observe(batch if is_counted is None else batch.select_rows(is_counted))
        return is_counted

    def complete_request(self, request: Request, fitness: Floats) -> None:
        """Cache `fitness`, and tell the algorithm every proposal that it completes."""
        self.pending_count -= 1
        if self._can_stall:
            self._last_paid_query[request.lanes] = self._query_count
        if self.cache is None:
            self._tell_algorithm(request, _fill_rejected(request, fitness))
            return
        self.cache.fitness[request.cache_slots[request.is_requested]] = fitness
        self._tell_algorithm(request, self.cache.fitness[request.cache_slots])
        blocked_requests, self._blocked_requests = self._blocked_requests, []
        for blocked_request in blocked_requests:
            self._answer_from_cache(blocked_request)

    def _stop_stalled_runs(self) -> None:
        tracker, last_paid = self.tracker, self._last_paid_query
        if self._can_stall:
            is_stalled = last_paid[tracker.active_lanes] + MAX_UNPAID_QUERIES <= self._query_count
            tracker.stop_runs("stalled", tracker.active_lanes[is_stalled])
            oldest = last_paid[tracker.active_lanes].min(initial=self._query_count)
            self._next_stall_check = oldest + MAX_UNPAID_QUERIES

    def _get_next_proposal(self, spending: Spending | None) -> Proposal | None:
        tracker, space = self.tracker, self._region.space
        if self._open_proposal_count and not self.component.asynchronous:
            return None
        max_generation = tracker.budget.generations
        is_spent = max_generation is not None and tracker.generation >= max_generation
        if is_spent or (proposal := self._ask_algorithm(spending)) is None:
            if not self.pending_count:
                tracker.stop_runs("generations" if is_spent else self.component.end_reason)
            return None
        genotypes, expected_shape = proposal.genotypes, (len(proposal.lanes), len(space.genes))
        if genotypes.shape[::2] != expected_shape or not genotypes.size:
            raise self._build_error(f"asked for a batch of the shape {genotypes.shape}")
        if not self._region.is_in_range(genotypes):
            raise self._build_error(space.fault(genotypes))
        tracker.generation += 1
        self._open_proposal_count += 1
        proposal.genotypes = genotypes.astype(space.dtype, order="C")
        if self.lineage:
            self.lineage.add_pending(proposal.genotypes[0], tracker.generation)
        return proposal

    def _build_error(self, problem: str | None) -> UserError:
        """Blame the components that can have produced a genotype."""
        parts = self._job.parts
        kinds = (kind for kind in ("algorithm", "mutation", "crossover") if kind in parts)
        return UserError(f"{' with '.join(f'{k}={parts[k].name}' for k in kinds)} {problem}.")

    def _ask_algorithm(self, spending: Spending | None) -> Proposal | None:
        lanes = self.tracker.active_lanes
        if not self._is_multi_fidelity:
            genotypes = self.algorithm.ask(lanes)
            return None if genotypes is None else Proposal(lanes, genotypes)
        if (answer := self.component.ask_at(spending)) is None:
            return None
        indices = [*range(len(self._job.fidelities) - 1), FULL_FIDELITY]
        return Proposal(lanes, answer[0][None], fidelity_index=indices[answer[1]])

    def _take_chunk(self, proposal: Proposal, max_size: float) -> Request:
        start, size = proposal.requested_columns, proposal.genotypes.shape[1]
        end = proposal.requested_columns = int(min(size, start + max_size))
        self._partial_proposal = proposal if end < size else None
        self._query_count += end - start
        if end - start == size:
            return self._build_request(proposal, None)
        rows = self.tracker.is_active[proposal.lanes].nonzero()[0]
        return self._build_request(proposal, (rows, slice(start, end)))

    def _build_request(self, proposal: Proposal, chunk: Chunk | None) -> Request:
        """Leave out the genotypes that are cached, and those that the region does not allow."""
        lanes, batch = proposal.lanes, proposal.genotypes
        if chunk is not None:
            lanes, batch = lanes[chunk[0]], batch[chunk]
        column_count, genotypes = batch.shape[1], batch.reshape(-1, batch.shape[2])
        if column_count > 1:
            lanes = lanes.repeat(column_count)
        get_keys, slots, is_requested = self._region.space.keys, None, None
        if self._region.constrained:
            is_allowed = self._region.is_allowed(genotypes)
            if np.count_nonzero(is_allowed) < len(is_allowed):
                is_requested = is_allowed.copy()
        # Each low fidelity is cached under a lane index of its own.
        is_full_fidelity = proposal.fidelity_index == FULL_FIDELITY
        cache_lanes = lanes if is_full_fidelity else lanes + 1 + proposal.fidelity_index
        if self.cache is None:
            if is_requested is None:
                return Request(lanes, genotypes, proposal, column_count, chunk)
        elif is_requested is None:
            slots, is_requested = self.cache.allocate_slots(
                cache_lanes, get_keys(genotypes), column_count == 1
            )
        else:
            slots, rows = np.full(len(lanes), REJECTED_SLOT), is_requested.nonzero()[0]
            if len(rows):
                slots[rows], is_requested[rows] = self.cache.allocate_slots(
                    cache_lanes[rows], get_keys(genotypes[rows]), False
                )
        lanes, genotypes = lanes[is_requested], genotypes[is_requested]
        return Request(lanes, genotypes, proposal, column_count, chunk, slots, is_requested)

    def _answer_from_cache(self, request: Request) -> None:
        """Answer a request with nothing to evaluate, once none of its genotypes is pending."""
        if self.cache is None:
            self._tell_algorithm(
                request, _fill_rejected(request, np.empty((0, *self.scorer.shape)))
            )
        elif not self.pending_count or self.cache.has_results(request.cache_slots):
            self._tell_algorithm(request, self.cache.fitness[request.cache_slots])
        else:
            self._blocked_requests.append(request)

    def _tell_algorithm(self, request: Request, fitness: Floats) -> None:
        proposal, genotypes = request.proposal, request.proposal.genotypes
        fitness = fitness.reshape(-1, request.column_count, *fitness.shape[1:])
        if request.chunk is not None:
            if not proposal.store_chunk(request.chunk, fitness):
                return
            fitness = proposal.fitness
        self._open_proposal_count -= proposal.from_algorithm
        if self._genealogy and proposal.fidelity_index == FULL_FIDELITY:
            self._genealogy.tell(genotypes[0], fitness[0])
        if self.lineage:
            self.lineage.remove_pending(genotypes[0])
        if self._is_multi_fidelity:
            index = proposal.fidelity_index % len(self._job.fidelities)
            self.component.tell_at(genotypes[0], fitness[0], index)
        elif proposal.from_algorithm:
            self.algorithm.tell(proposal.lanes, genotypes, fitness)
        else:
            self.component.learn(genotypes[0], fitness[0])


def _fill_rejected(request: Request, fitness: Floats) -> Floats:
    """Add minus infinity for the genotypes that were left out of `request`."""
    if request.is_requested is None:
        return fitness
    filled = np.full((len(request.is_requested), *fitness.shape[1:]), -np.inf)
    filled[request.is_requested] = fitness
    return filled
