"""Runs a classic DEAP loop as an algorithm."""

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, ClassVar

from evoarch import options
from evoarch.algorithm import RoundAlgorithm, Rounds
from evoarch.arrays import Floats, Genotypes, Rng
from evoarch.toolboxes.batch import Toolbox
from evoarch.toolboxes.classic import OPERATOR_KINDS, ClassicAdapter, build_classic_toolbox
from evoarch.toolboxes.functions import FunctionComponent, GlobalGenerators


class _RunEnded(BaseException):
    """Unwinds the loop when its run has ended."""


class DeapLoop(FunctionComponent, RoundAlgorithm):
    """Calls the user's function with a classic DEAP toolbox.

    The toolbox's `evaluate` blocks until the search has results, so the function runs in a thread.
    That thread and the search's never run at the same time.
    """

    kind, inputs = "algorithm", 1
    uses: ClassVar = dict.fromkeys(OPERATOR_KINDS, "default")
    multi_objective = True
    end_reason = "returned"

    def run(self, toolbox: Toolbox) -> Rounds:
        requests, responses = SimpleQueue[Any](), SimpleQueue[Any]()
        generators = GlobalGenerators(int(toolbox.rng.integers(2**32)))
        has_ended = threading.Event()

        def compute_fitness(genotypes: Genotypes, rng: Rng) -> Floats:
            if not has_ended.is_set():
                requests.put(genotypes)
                if (response := responses.get()) is not None:
                    return response
            raise _RunEnded

        def run_loop() -> None:
            try:
                with suppress(_RunEnded):
                    responses.get()
                    classic_toolbox = build_classic_toolbox(
                        ClassicAdapter(toolbox, compute_fitness)
                    )
                    classic_toolbox.register("log", toolbox.log)
                    type(self).function(classic_toolbox, **options.get_values(self))
                requests.put(None)
            except BaseException as error:
                requests.put(error)

        def resume_loop(response: Floats | None) -> Genotypes | None:
            with generators:
                responses.put(response)
                if isinstance(message := requests.get(), BaseException):
                    raise message
            return message

        threading.Thread(target=run_loop, daemon=True).start()
        batch = resume_loop(None)
        try:
            while batch is not None:
                batch = resume_loop((yield batch))
        except GeneratorExit:
            has_ended.set()
            resume_loop(None)
