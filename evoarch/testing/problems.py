"""The contracts of problems and their spaces."""

import numpy as np

from evoarch.fitness import Scorer
from evoarch.testing.cases import Case, assert_contract, check_pickling, is_equal, is_in_range

BATCH_SIZE = 20


def check_space_consistency(case: Case) -> None:
    for problem, job in case.iterate_components():
        space, genotypes = problem.space, job.region.sample(BATCH_SIZE, job.create_rng(0))
        assert_contract(is_in_range(genotypes, space), "samples values that a gene cannot hold")
        keys, texts = space.keys(genotypes), space.text(genotypes)
        assert_contract(
            space.text(space.parse(texts)) == texts, "cannot parse the text of its genotypes"
        )
        isomorphs, source_rows = space.isomorphs(genotypes)
        assert_contract(
            is_equal(space.keys(isomorphs), keys[source_rows]), "gives isomorphs different keys"
        )
        are_close = np.allclose(
            space.features(isomorphs), space.features(genotypes)[source_rows], atol=1e-5
        )
        assert_contract(are_close, "gives isomorphs different features")
        assert_contract(
            len(space.encode(genotypes)) == BATCH_SIZE, "must encode one row per genotype"
        )
        assert_contract(
            tuple(space.descriptors(genotypes)) == space.free, "has descriptors other than `free`"
        )


def check_evaluation(case: Case) -> None:
    for problem, job in case.iterate_components():
        for row_count in (1, BATCH_SIZE):
            genotypes = job.region.sample(row_count, job.create_rng(0))
            evaluation = problem.evaluate(genotypes, job.create_rng(1))
            columns = [*evaluation.values.values(), *problem.held_out_metrics(genotypes).values()]
            columns += [] if evaluation.cost is None else [evaluation.cost]
            assert_contract(
                all(np.shape(column) == (row_count,) for column in columns),
                "must give one value per genotype",
            )
            assert_contract(
                evaluation.cost is None or (evaluation.cost >= 0).all(), "has a negative cost"
            )
            names = {*evaluation.values, *problem.space.free}
            assert_contract(
                all(objective.name in names for objective in problem.objectives),
                "does not measure its objective",
            )
            Scorer(problem.space, problem.objectives, job.limits)(genotypes, evaluation)


def check_input_unchanged(case: Case) -> None:
    for problem, job in case.iterate_components():
        problem.evaluate(
            genotypes := job.region.sample(BATCH_SIZE, job.create_rng(0)), job.create_rng(1)
        )
        assert_contract(
            is_equal(genotypes, job.region.sample(BATCH_SIZE, job.create_rng(0))),
            "modifies its input",
        )


def check_reproducibility(case: Case) -> None:
    for problem, job in case.iterate_components():
        first, second = (
            problem.evaluate(
                job.region.sample(BATCH_SIZE, job.create_rng(0)), job.create_rng(1)
            ).values
            for _ in range(2)
        )
        assert_contract(
            all(is_equal(first[name], second[name]) for name in first),
            "gives a different result for the same seed",
        )


CONTRACTS = [
    check_input_unchanged,
    check_reproducibility,
    check_pickling,
    check_space_consistency,
    check_evaluation,
]
