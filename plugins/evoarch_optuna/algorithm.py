"""Optuna's samplers as an algorithm, with evoarch's cache and budget."""

import importlib.util
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from evoarch import Floats, Gene, Genotypes, SingleRunAlgorithm, Toolbox, UserError, option
from evoarch.toolboxes import Seen

MAX_CONSECUTIVE_REPEATS = 20
"""After this many consecutive proposals that were duplicates or not allowed, the next is random,
so that a sampler that has converged still spends its budget."""

SAMPLER_NAMES = {"tpe": "TPE", "gp": "GP", "cmaes": "CmaEs", "nsga2": "NSGAII", "random": "Random"}
REQUIRED_PACKAGES = {"gp": "torch", "cmaes": "cmaes"}


@dataclass
class Optuna(SingleRunAlgorithm):
    """One of Optuna's samplers. It needs the `optuna` extra."""

    sampler: Literal["tpe", "gp", "cmaes", "nsga2", "random"] = option(
        "tpe", "tpe (multivariate), gp, cmaes, nsga2 or random"
    )

    asynchronous = multi_objective = True
    line = 6

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Optuna {SAMPLER_NAMES[self.sampler]}"

    def check(self, toolbox: Toolbox) -> None:
        for package in ("optuna", REQUIRED_PACKAGES.get(self.sampler, "optuna")):
            if not importlib.util.find_spec(package):
                raise UserError(f"algorithm=optuna needs a package: pip install {package}")
        if any(gene.kind == "count" for gene in toolbox.space.genes):
            raise UserError("algorithm=optuna needs a range for each gene, and a count has none.")
        if self.sampler == "cmaes" and len(toolbox.objectives) > 1:
            raise UserError("algorithm.sampler=cmaes takes one objective. Use tpe, gp or nsga2.")
        if any(map(self._is_one_hot, toolbox.space.genes)):
            self.revision = 2

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        with _silence_optuna() as optuna:
            options = {"multivariate": True} if self.sampler == "tpe" else {}
            sampler_class = getattr(optuna.samplers, f"{SAMPLER_NAMES[self.sampler]}Sampler")
            self._study = optuna.create_study(
                sampler=sampler_class(seed=int(toolbox.rng.integers(2**31)), **options),
                directions=["maximize"] * len(toolbox.objectives),
            )
        self._distributions = {
            name: self._create_distribution(gene)
            for gene in toolbox.space.genes
            for name in self._list_parameter_names(gene)
        }
        self._seen, self._repeat_count = Seen(toolbox), 0
        self._pending: list[tuple[list[float], Any]] = []

    def ask(self) -> Genotypes:
        toolbox, seen_count = self.toolbox, len(self._seen)
        with _silence_optuna():
            if self._repeat_count >= MAX_CONSECUTIVE_REPEATS:
                self._study.enqueue_trial(self._encode_genotype(toolbox.sample(1)[0]))
            trial = self._study.ask(self._distributions)
        genotype = self._decode_parameters(trial.params)[None]
        if toolbox.region.is_allowed(genotype)[0]:
            self._seen.add(genotype)
        self._repeat_count = self._repeat_count + 1 if len(self._seen) == seen_count else 0
        self._pending.append((genotype[0].tolist(), trial))
        return genotype

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        index = [genotype for genotype, _ in self._pending].index(genotypes[0].tolist())
        with _silence_optuna():
            self._study.tell(self._pending.pop(index)[1], fitness.ravel().tolist())

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        self._seen.add(genotypes)
        with _silence_optuna() as optuna:
            for genotype, values in zip(genotypes, fitness, strict=True):
                trial = optuna.trial.create_trial(
                    distributions=self._distributions,
                    params=self._encode_genotype(genotype),
                    values=np.ravel(values).tolist(),
                )
                self._study.add_trial(trial)

    def _is_one_hot(self, gene: Gene) -> bool:
        """CMA-ES has no categorical parameters, so it scores each choice, and the largest wins."""
        return self.sampler == "cmaes" and gene.kind == "categorical" and gene.size > 1

    def _list_parameter_names(self, gene: Gene) -> list[str]:
        if self._is_one_hot(gene):
            return [f"{gene.name}={choice}" for choice in range(gene.size)]
        return [gene.name]

    def _create_distribution(self, gene: Gene) -> Any:
        from optuna import distributions

        if gene.kind == "continuous" or self._is_one_hot(gene):
            return distributions.FloatDistribution(0, 1)
        if gene.kind == "categorical":
            return distributions.CategoricalDistribution(range(gene.size))
        return distributions.IntDistribution(0, gene.size - 1)

    def _encode_genotype(self, genotype: Genotypes) -> dict[str, float]:
        parameters: dict[str, float] = {}
        for gene, code in zip(self.toolbox.space.genes, genotype.tolist(), strict=True):
            if self._is_one_hot(gene):
                names = self._list_parameter_names(gene)
                parameters |= {name: float(choice == code) for choice, name in enumerate(names)}
            else:
                parameters[gene.name] = code if gene.kind == "continuous" else int(code)
        return parameters

    def _decode_parameters(self, parameters: Mapping[str, float]) -> Genotypes:
        codes = [
            np.argmax([parameters[name] for name in self._list_parameter_names(gene)])
            if self._is_one_hot(gene)
            else parameters[gene.name]
            for gene in self.toolbox.space.genes
        ]
        return np.array(codes, self.toolbox.space.dtype)


@contextmanager
def _silence_optuna() -> Iterator[Any]:
    """Yield the `optuna` module, with its log messages and warnings suppressed."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)
