"""The `bayesian_evolution` algorithm: its options, and the routing of trials to fidelities."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from evoarch import Floats, Genotypes, SingleRunAlgorithm, Spending, Toolbox, UserError, option
from evoarch.spaces import DeclaredSpace
from evoarch_algorithms.bayesian.fidelities import choose_fidelity, should_promote
from evoarch_algorithms.bayesian.hints import Hints
from evoarch_algorithms.bayesian.proposer import Proposer, ProposerConfig

MAX_OBJECTIVES = 6


@dataclass
class BayesianEvolution(SingleRunAlgorithm):
    """Evolves candidates on a surrogate's mean plus uncertainty, and evaluates the best one."""

    starts: int = option(
        4, "evaluations in the initial design, before the surrogate is used", low=2, high=10_000
    )
    exploration: float = option(
        3.0,
        "standard deviations added to the predicted mean in a candidate's score",
        low=0,
        high=100,
    )
    generations: int = option(
        3, "generations of mutation per proposal; 0 scores random candidates only", low=0, high=100
    )
    features: Literal["rich", "plain"] = option(
        "rich", "the surrogate's input: rich, the space's features, or plain, the encoding alone"
    )

    uses: ClassVar = {"mutation": "bitwise", "surrogate": "gaussian_process", "encoding": None}
    title, line = "Bayesian evolution", 0
    asynchronous = multi_objective = multi_fidelity = True

    def check(self, toolbox: Toolbox) -> None:
        if not toolbox.parts["surrogate"].uncertain:
            raise UserError(
                "bayesian_evolution needs a surrogate with uncertainty, such as gaussian_process. "
                "For one without, use algorithm=nas_ea_fa_v2."
            )
        if self.features == "plain" and "encoding" in toolbox.parts:
            raise UserError(
                "algorithm.features=plain would be ignored beside an encoding. Remove one of them."
            )
        if len(toolbox.objectives) > MAX_OBJECTIVES:
            raise UserError(
                f"bayesian_evolution takes up to {MAX_OBJECTIVES} objectives, not "
                f"{len(toolbox.objectives)}. Use algorithm=nsga2."
            )
        if toolbox.space.numeric.any() or isinstance(toolbox.space, DeclaredSpace):
            self.revision = 2

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        use_space_features = self.features == "rich" and "encoding" not in toolbox.parts
        config = ProposerConfig(self.starts, self.exploration, self.generations, use_space_features)
        self._proposers = [Proposer(toolbox, config, None)]
        while len(self._proposers) < toolbox.fidelities:
            self._proposers.append(Proposer(toolbox, config, self._proposers[-1]))

    def ask(self) -> Genotypes | None:
        return self._proposers[-1].ask()

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        self._proposers[-1].tell(genotypes, fitness)

    learn = tell

    def hint(self, genotypes: Genotypes, fitness: Floats) -> None:
        self._proposers[-1].hints = Hints(self.toolbox, genotypes, fitness)

    def ask_at(self, spending: Spending) -> tuple[Genotypes, int] | None:
        """Propose at the scheduled fidelity, or at a higher one if that one is exhausted."""
        trial_counts = [len(proposer.seen) for proposer in self._proposers]
        for fidelity in range(choose_fidelity(spending, trial_counts), len(trial_counts)):
            lower_proposers = [
                proposer for proposer in self._proposers[:fidelity] if len(proposer.observations)
            ]
            promoted = (
                lower_proposers[-1].rank_successful_genotypes()
                if lower_proposers and should_promote(trial_counts[fidelity])
                else None
            )
            if (proposal := self._proposers[fidelity].ask(promoted)) is not None:
                return proposal, fidelity
        return None

    def tell_at(self, genotypes: Genotypes, fitness: Floats, fidelity: int) -> None:
        self._proposers[fidelity].tell(genotypes, fitness)
