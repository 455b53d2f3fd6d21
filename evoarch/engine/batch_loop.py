"""The loop for problems that evaluate whole batches of genotypes in this process."""

from collections.abc import Callable

from evoarch.arrays import Genotypes
from evoarch.engine.search import Search
from evoarch.problem import Evaluation


def run_batch_loop(
    search: Search,
    evaluate: Callable[[Genotypes], Evaluation],
    on_update: Callable[[], None] = lambda: None,
) -> None:
    """Evaluate the requests of `search` until all of its runs have ended."""
    while (request := search.get_next_request()) is not None:
        search.record_result(request, evaluate(request.genotypes))
        on_update()
