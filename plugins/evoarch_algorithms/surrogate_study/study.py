"""One repeat: nested training sets of growing size, scored on held-out architectures."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

import evoarch
from evoarch import Columns, Genotypes, Ints, Problem, Toolbox, UserError, option
from evoarch.arrays import least_distances
from evoarch_algorithms.surrogate_study.ranking import compute_mnrp

RANDOM_START_COUNT = 10
"""Diverse sampling starts with this many random architectures."""


@dataclass
class SurrogateRanking(evoarch.Study):
    """MNRP and Kendall's τ of a surrogate, against the number of evaluated architectures."""

    sizes: list[int] = option(
        [20, 50, 100, 200, 500], "the sizes of the training sets", low=2, high=100_000
    )
    sampling: Literal["random", "diverse"] = option(
        "random", "how training architectures are chosen: random, or diverse (farthest first)"
    )
    augmentation: bool = option(False, "whether the surrogate trains on all isomorphs")
    held_out: int = option(1000, "the number of test architectures", low=2)
    candidates: int = option(
        10_000, "the number of architectures from which training sets are chosen", low=2
    )

    uses: ClassVar = {"surrogate": "xgboost", "encoding": None}

    def __post_init__(self) -> None:
        self.sizes = sorted(set(self.sizes))
        if not self.sizes:
            raise UserError("study.sizes must have at least one size.")

    def measure(self, problem: Problem, toolbox: Toolbox) -> Columns:
        from scipy.stats import kendalltau

        architectures = problem.architectures(measured=True)
        objective_name = problem.objectives[0].name
        true_values = {} if architectures is None else problem.true_values(architectures)
        if architectures is None or objective_name not in true_values:
            raise UserError("This study needs a benchmark whose table lists every architecture.")
        rng = toolbox.rng
        sampled_rows = rng.permutation(np.flatnonzero(toolbox.region.is_allowed(architectures)))
        sampled_rows = sampled_rows[: self.held_out + self.candidates]
        if len(sampled_rows) < self.held_out + self.sizes[-1]:
            raise UserError(
                f"{len(sampled_rows):,} architectures are too few for "
                f"study.held_out={self.held_out} and a training set of {self.sizes[-1]}. "
                "Lower those, or raise study.candidates."
            )
        genotypes = self._sample_isomorphs(architectures[sampled_rows], toolbox)
        test_features = toolbox.encode(genotypes[: self.held_out])
        candidates = genotypes[self.held_out :]
        truth = true_values[objective_name][sampled_rows[: self.held_out]]
        training_set = candidates[self._order_candidates(candidates, toolbox)]
        labels = problem.evaluate(training_set, rng).values[objective_name]
        features, source_rows = self._build_training_rows(training_set, toolbox)
        scores = []
        for size in self.sizes:
            model = toolbox.surrogate()
            model.fit(features[source_rows < size], labels[source_rows[source_rows < size]])
            predicted = model.predict(test_features)
            scores.append((compute_mnrp(truth, predicted), kendalltau(truth, predicted).statistic))
        mnrp_scores, tau_scores = np.transpose(scores)
        return {
            "architectures": np.array(self.sizes),
            "mnrp": mnrp_scores,
            "kendall_tau": tau_scores,
        }

    @staticmethod
    def _sample_isomorphs(genotypes: Genotypes, toolbox: Toolbox) -> Genotypes:
        """Draw an isomorph of each row, as a table's canonical numbering is easier to learn."""
        isomorphs, source_rows = toolbox.space.isomorphs(genotypes)
        counts = np.bincount(source_rows)
        return isomorphs[counts.cumsum() - 1 - toolbox.rng.integers(counts)]

    def _build_training_rows(
        self, genotypes: Genotypes, toolbox: Toolbox
    ) -> tuple[evoarch.Floats, Ints]:
        """Return the features of the training rows, and the index of each one's genotype."""
        source_rows: Ints = np.arange(len(genotypes))
        if self.augmentation:
            genotypes, source_rows = toolbox.space.isomorphs(genotypes)
        return toolbox.encode(genotypes), source_rows

    def _order_candidates(self, candidates: Genotypes, toolbox: Toolbox) -> list[int]:
        """Return candidate indices, of which each training set is a prefix."""
        if self.sampling == "random":
            return list(range(self.sizes[-1]))
        points = toolbox.encode(candidates)
        distances, order = np.full(len(points), np.inf), list[int]()
        while len(order) < self.sizes[-1]:
            order.append(len(order) if len(order) < RANDOM_START_COUNT else int(distances.argmax()))
            features, _ = self._build_training_rows(candidates[order[-1:]], toolbox)
            distances = np.minimum(distances, least_distances(points, features))
            distances[order[-1]] = -1
        return order
