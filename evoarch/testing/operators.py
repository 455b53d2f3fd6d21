"""The contracts of operators and encodings."""

from typing import Any

import numpy as np

from evoarch.config.job import Job
from evoarch.testing.cases import Case, assert_contract, check_pickling, is_equal, is_in_range

BATCH_SIZE = 200


def _create_inputs(case: Case, job: Job, row_count: int = BATCH_SIZE) -> list[Any]:
    if case.kind == "initialization":
        return [row_count]
    if case.kind == "selection":
        fitness = job.create_rng(0).normal(size=(row_count, 10))
        fitness[:, 0] = -np.inf
        return [fitness, 7]
    parent_count = 2 if case.kind == "crossover" else 1
    return [job.region.sample(row_count, job.create_rng(index)) for index in range(parent_count)]


def check_offspring(case: Case) -> None:
    for operator, job in case.iterate_components():
        for row_count in (1, BATCH_SIZE):
            parents = _create_inputs(case, job, row_count)
            output = operator(*parents, job.create_rng(9))
            for offspring in output if case.kind == "crossover" else [output]:
                assert_contract(
                    np.shape(offspring) == parents[0].shape, "must make one offspring per row"
                )
                assert_contract(
                    is_in_range(offspring, job.problem.space),
                    "makes values that a gene cannot hold",
                )
                shares_memory = any(np.shares_memory(offspring, parent) for parent in parents)
                assert_contract(
                    not shares_memory, "returns its input, which the toolbox may then write to"
                )


def check_selected_indices(case: Case) -> None:
    for selection, job in case.iterate_components():
        for row_count in (1, BATCH_SIZE):
            fitness, count = _create_inputs(case, job, row_count)
            indices = selection(fitness, count, job.create_rng(9))
            assert_contract(
                np.shape(indices) == (row_count, count), "must select `count` members for each run"
            )
            assert_contract(
                indices.dtype.kind in "iu" and np.isin(indices, range(10)).all(),
                "returns an index outside the population",
            )


def check_initial_genotypes(case: Case) -> None:
    for initialization, job in case.iterate_components():
        for row_count in (1, BATCH_SIZE):
            output = initialization(row_count, job.create_rng(9))
            assert_contract(
                np.shape(output) == (row_count, len(job.problem.space.genes)),
                "must make `count` rows",
            )
            is_valid = (
                is_in_range(output, job.problem.space) and job.region.is_allowed(output).all()
            )
            assert_contract(is_valid, "makes genotypes that are not valid")


def check_encoded_rows(case: Case) -> None:
    for encoding, job in case.iterate_components():
        (genotypes,) = _create_inputs(case, job)
        encoded = encoding(genotypes)
        assert_contract(
            np.ndim(encoded) == 2 and len(encoded) == BATCH_SIZE, "must give one row per genotype"
        )
        assert_contract(np.isfinite(encoded).all(), "gives numbers that are not finite")
        assert_contract(is_equal(genotypes, *_create_inputs(case, job)), "modifies its input")
        assert_contract(
            is_equal(encoding(genotypes[-1:]), encoded[-1:]),
            "gives an encoding that depends on the other rows of the batch",
        )


def check_input_unchanged(case: Case) -> None:
    for operator, job in case.iterate_components():
        operator(*(inputs := _create_inputs(case, job)), job.create_rng(9))
        assert_contract(all(map(is_equal, inputs, _create_inputs(case, job))), "modifies its input")


def check_reproducibility(case: Case) -> None:
    for operator, job in case.iterate_components():
        results = [operator(*_create_inputs(case, job), job.create_rng(9)) for _ in range(2)]
        assert_contract(is_equal(*results), "gives a different result for the same seed")


_COMMON_CONTRACTS = [check_input_unchanged, check_reproducibility, check_pickling]
BREEDING_CONTRACTS = [*_COMMON_CONTRACTS, check_offspring]
SELECTION_CONTRACTS = [*_COMMON_CONTRACTS, check_selected_indices]
INITIALIZATION_CONTRACTS = [check_reproducibility, check_pickling, check_initial_genotypes]
ENCODING_CONTRACTS = [check_pickling, check_encoded_rows]
