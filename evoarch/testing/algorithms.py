"""The contracts of algorithms and studies."""

from collections.abc import Iterator

from evoarch.arrays import Genotypes
from evoarch.config.job import Job
from evoarch.engine.batch_loop import run_batch_loop
from evoarch.engine.search import Search
from evoarch.engine.tracker import RunBatch
from evoarch.errors import UserError
from evoarch.problem import Evaluation
from evoarch.testing.cases import Case, assert_contract, check_pickling, is_equal

EVALUATION_BUDGET = 23
PENDING_REQUESTS = 3


def _iterate_budgeted_jobs(case: Case) -> Iterator[Job]:
    return case.iterate_jobs(**{"budget.evaluations": EVALUATION_BUDGET})


def _run_search(job: Job) -> tuple[Search, list[Genotypes]]:
    """Run up to three runs in lockstep, and return the search and the batches that it evaluated."""
    run_count, noise_rng, batches = min(getattr(job.method, "lanes", 1), 3), job.create_rng(9), []

    def evaluate_batch(genotypes: Genotypes) -> Evaluation:
        batches.append(genotypes)
        return job.problem.evaluate(genotypes, noise_rng)

    search = Search(job, RunBatch(0, run_count, run_count))
    try:
        run_batch_loop(search, evaluate_batch)
    except UserError as error:
        raise AssertionError(
            f"The component asks for genotypes outside the space: {error}"
        ) from error
    return search, batches


def check_budget_use(case: Case) -> None:
    """Check that it spends its budget, unless it stalls on cached results as a hill climber may."""
    for job in _iterate_budgeted_jobs(case):
        search, batches = _run_search(job)
        tracker = search.tracker
        evaluation_count = sum(map(len, batches))
        assert_contract(
            evaluation_count == tracker.evaluations.sum() <= EVALUATION_BUDGET * tracker.run_count,
            "exceeds its budget",
        )
        ended_early = (tracker.stop_reasons == "stalled") & (tracker.final_generations < 100)
        assert_contract(not ended_early.any(), "stops although budget and new genotypes are left")


def check_reproducibility(case: Case) -> None:
    for job in _iterate_budgeted_jobs(case):
        first, second = ([rows.tolist() for rows in _run_search(job)[1]] for _ in range(2))
        assert_contract(first == second, "asks for different genotypes with the same seed")


def check_asynchronous_results(case: Case) -> None:
    for job in _iterate_budgeted_jobs(case):
        search, noise_rng = Search(job, RunBatch(0)), job.create_rng(9)
        if not search.component.asynchronous:
            return
        while search.tracker.is_active[0]:
            requests = [
                request for _ in range(PENDING_REQUESTS) if (request := search.get_next_request())
            ]
            expected_count = min(
                PENDING_REQUESTS, EVALUATION_BUDGET - search.tracker.evaluations[0]
            )
            requested_count = sum(len(request.lanes) for request in requests)
            assert_contract(
                requested_count >= expected_count or not search.tracker.is_active[0],
                "cannot be asked while results are pending",
            )
            for request in reversed(requests):
                search.record_result(request, job.problem.evaluate(request.genotypes, noise_rng))


def check_study_reproducibility(case: Case) -> None:
    for study, job in case.iterate_components():
        first, second = (study.measure(job.problem, job.create_toolbox(0)) for _ in range(2))
        assert_contract(
            len({len(column) for column in first.values()}) == 1, "must give columns of one length"
        )
        assert_contract(
            all(is_equal(first[name], second[name]) for name in first),
            "gives a different result for the same seed",
        )


CONTRACTS = [check_pickling, check_budget_use, check_reproducibility, check_asynchronous_results]
STUDY_CONTRACTS = [check_pickling, check_study_reproducibility]
