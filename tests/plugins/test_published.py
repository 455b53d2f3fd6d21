from typing import ClassVar

import numpy as np
import pytest
from xgboost import XGBRegressor

import evoarch
from evoarch.config.settings import resolve_job
from evoarch.engine.adapter import SingleRunAdapter
from evoarch_algorithms import XGBoost
from evoarch_nasbench201.published import PUBLISHED

RUN_INDICES = np.zeros(1, int)
WEIGHTS = np.random.default_rng(0).normal(size=24)


class RecordingSurrogate(evoarch.Surrogate):
    """Predicts a fixed linear function, and records its training sets."""

    fits: ClassVar = []

    def fit(self, features, targets):
        self.fits.append((features, targets))

    def predict(self, features):
        return (features * WEIGHTS).sum(axis=1)


class AlgorithmDriver:
    """Calls an algorithm's `ask` and `tell` directly, and records its toolbox's calls."""

    def __init__(self, **settings):
        job = resolve_job(settings)
        self.toolbox, self.space, self.calls, self.seen = (
            job.create_toolbox(0),
            job.problem.space,
            [],
            [],
        )
        for name in ("sample", "mutate", "select"):
            if function := getattr(self.toolbox, name, None):
                self.toolbox.register(name, self._record_call, name, function)
        lockstep = isinstance(job.method, evoarch.Algorithm)
        self.algorithm = job.method if lockstep else SingleRunAdapter(job.method)
        self.algorithm.start(self.toolbox, 1)
        RecordingSurrogate.fits.clear()

    def _record_call(self, name, function, *arguments):
        self.calls.append((name, arguments, function(*arguments)))
        return self.calls[-1][2]

    def run_round(self):
        self.calls.clear()
        batch = self.algorithm.ask(RUN_INDICES)
        fitness = 100.0 + len(self.seen) + np.arange(batch.shape[1])
        self.algorithm.tell(RUN_INDICES, batch, fitness[None])
        self.seen += list(batch[0])
        return batch[0], fitness

    def get_calls(self, name):
        return [(arguments, result) for called, arguments, result in self.calls if called == name]

    def select_first_new(self, ranked, count, known):
        keys, chosen = set(self.space.keys(np.array(known, int).reshape(-1, 6)).tolist()), []
        for genotype in ranked:
            if len(chosen) < count and (key := int(self.space.keys(genotype))) not in keys:
                keys.add(key)
                chosen.append(genotype)
        return chosen

    def sort_by_prediction(self, pool):
        return sorted(
            pool,
            key=lambda genotype: (
                -RecordingSurrogate().predict(self.space.encode(genotype[None]))[0]
            ),
        )


def test_regularized_evolution_drops_the_oldest():
    run = AlgorithmDriver(algorithm="regularized_evolution")
    assert len(run.run_round()[0]) == 10
    for step in range(35):
        (offspring,), _ = run.run_round()
        ((fitness, _), winner), ((parent,), child) = (
            *run.get_calls("select"),
            *run.get_calls("mutate"),
        )
        assert fitness.tolist() == [list(range(100 + step, 110 + step))]
        assert (parent == run.seen[step + winner.item()]).all() and (child == offspring).all()


def test_the_predictor_evaluates_the_best_five_new_of_a_thousand():
    run = AlgorithmDriver(algorithm="neural_predictor", surrogate=RecordingSurrogate)
    assert len(run.run_round()[0]) == 5
    for step in range(1, 5):
        known = list(run.seen)
        batch, _ = run.run_round()
        (((count,), samples),) = run.get_calls("sample")
        assert count == 1000
        assert np.array_equal(
            batch, run.select_first_new(run.sort_by_prediction(samples), 5, known)
        )
        assert np.array_equal(RecordingSurrogate.fits[-1][0], run.space.encode(np.array(known)))
        assert len(RecordingSurrogate.fits) == step


@pytest.mark.parametrize(
    ("algorithm", "top_k", "diverse_count"), [("nas_ea_fa", 5, 0), ("nas_ea_fa_v2", 3, 2)]
)
def test_nas_ea_fa_rounds_follow_the_paper(algorithm, top_k, diverse_count):
    run = AlgorithmDriver(algorithm=algorithm, surrogate=RecordingSurrogate)
    space = run.space

    def encode_training_rows(genotypes):
        return space.encode(
            space.isomorphs(np.array(genotypes))[0] if diverse_count else np.array(genotypes)
        )

    batch, fitness = run.run_round()
    assert np.array_equal(
        batch[:top_k], run.select_first_new(run.get_calls("sample")[0][1], top_k, [])
    )
    for _ in range(4):
        known, parents, scores = list(run.seen), batch, fitness
        batch, fitness = run.run_round()
        assert np.array_equal(RecordingSurrogate.fits[-1][0], encode_training_rows(known))
        pool = []
        for ((given, count), picks), ((chosen,), offspring) in zip(
            run.get_calls("select"), run.get_calls("mutate"), strict=True
        ):
            assert count == 10
            assert np.array_equal(given[0], scores)
            assert np.array_equal(chosen, parents[picks[0]])
            parents, scores = offspring, RecordingSurrogate().predict(space.encode(offspring))
            pool += list(offspring)
        fittest = run.select_first_new(run.sort_by_prediction(pool), top_k, known)
        training = encode_training_rows(known + fittest)
        distant = sorted(pool, key=lambda g: -(training != space.encode(g[None])).sum(axis=1).min())
        assert len(pool) == 100
        assert np.array_equal(
            batch, fittest + run.select_first_new(distant, diverse_count, known + fittest)
        )


def test_v2_with_both_changes_off_is_nas_ea_fa(search):
    def get_history(**algorithm):
        return search(algorithm=algorithm, budget={"evaluations": 30}).history

    baseline = get_history(name="nas_ea_fa")
    assert get_history(name="nas_ea_fa_v2", diversity=False, augmentation=False).equals(baseline)
    assert not get_history(name="nas_ea_fa_v2", diversity=False).equals(baseline)
    assert not get_history(name="nas_ea_fa_v2", augmentation=False).equals(baseline)


def test_rounds_that_find_nothing_new_still_make_progress(search):
    result = search(algorithm="nas_ea_fa", mutation={"rate": 0}, budget={"evaluations": 20})
    assert result.runs.select("evaluations", "stop_reason").row(0) == (20, "evaluations")


@pytest.mark.slow
def test_surrogate_matches_xgb_regressor():
    features = np.random.default_rng(0).integers(2, size=(80, 24)).astype(np.float32)
    actual, targets = XGBoost(), features @ WEIGHTS + 90
    actual.fit(features[:50], targets[:50])
    expected = XGBRegressor(n_estimators=100, max_depth=6, learning_rate=0.1).fit(
        features[:50], targets[:50]
    )
    assert np.array_equal(actual.predict(features), expected.predict(features))


@pytest.mark.parametrize(("algorithm", "cache"), PUBLISHED)
@pytest.mark.slow
def test_means_match_the_published_results(search, full_data, algorithm, cache):
    """The surrogate methods' full 300 repeats on all data sets are the shipped experiment."""
    is_fast = algorithm in ("random_search", "regularized_evolution")
    for dataset, figures in list(
        zip(("cifar10", "cifar100", "imagenet"), PUBLISHED[algorithm, cache], strict=True)
    )[: 3 if is_fast else 1]:
        runs = search(
            problem={"dataset": dataset},
            algorithm=algorithm,
            cache=cache,
            repeats=300 if is_fast else 25,
        ).runs
        for column, (mean, deviation) in (
            ("objective", figures[:2]),
            ("ori_test_acc", figures[2:]),
        ):
            error = np.sqrt(runs[column].var() / len(runs) + deviation**2 / 300)
            assert abs(runs[column].mean() - mean) < (3 if is_fast else 5) * error
