"""The benchmark as a problem."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from evoarch import (
    About,
    Budget,
    Columns,
    Evaluation,
    Genotypes,
    Objective,
    Presets,
    Problem,
    Rng,
    UserError,
    option,
)
from evoarch.data import NoiseOption
from evoarch_nasbench101.graphs import from_keys
from evoarch_nasbench101.space import CellSpace

if TYPE_CHECKING:
    import polars as pl

    from evoarch_nasbench101.table import Table

PROTOCOL = "; best observed validation accuracy; test accuracies are class means"
LOW_FIDELITY_PROTOCOL = (
    "; cheaper trainings are charged too, and only a whole one can be the result"
)
OBJECTIVES = {
    "valid_acc": Objective("valid_acc", "maximize", "%", reference=0),
    "params": Objective("params", "minimize", reference=50_000_000),
}
PRESETS = Presets(
    Budget(cost=6_000_000),
    {"bananas.encoding": "paths"},
    options={
        "regularized_evolution": {"population": 100},
        "neural_predictor": {"samples": 10_000, "top_k": 50},
        "nas_ea_fa": {"population": 100, "top_k": 50},
        "nas_ea_fa_v2": {"population": 100, "top_k": 30, "diverse": 20},
        "paths": {"longest": 3},
    },
)


@dataclass
class NasBench101(NoiseOption, Problem):
    """423,624 cells trained on CIFAR-10. It needs `evoarch data fetch nasbench101`."""

    objective: list[Literal["valid_acc", "params"]] = option(
        ["valid_acc"], "valid_acc, params, or a list of both"
    )
    fidelities: list[Literal[4, 12, 36, 108]] | None = option(
        None, "the training lengths to use, in epochs, such as [12,108]"
    )

    space = CellSpace()
    presets = PRESETS
    lanes = 300

    def __post_init__(self) -> None:
        if self.fidelities and self.fidelities[-1] != 108:
            raise UserError(f"problem.fidelities must rise to 108 epochs, not {self.fidelities}.")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def low_fidelity_tables(self) -> dict[int, "Table"]:
        from evoarch_nasbench101.table import open_table

        return {epochs: open_table(epochs) for epochs in (self.fidelities or [])[:-1]}

    @functools.cached_property
    def table(self) -> "Table":
        from evoarch_nasbench101.table import open_table

        return open_table()

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return tuple(OBJECTIVES[name] for name in self.objective)

    @property
    def about(self) -> About:
        title = "NAS-Bench-101" + ("" if self.table.measured else " (partly modelled)")
        return About(
            title,
            self.drawing("108-epoch training")
            + PROTOCOL
            + (LOW_FIDELITY_PROTOCOL if self.low_fidelity_tables else ""),
            self.table.source,
            "nasbench101",
            scores=("test_acc", "params"),
            test="test_acc",
        )

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        return self._draw_trainings(self.table, genotypes, rng)

    def learning_curve(self, genotype: Genotypes, fidelity: Any, rng: Rng) -> Evaluation:
        return self._draw_trainings(
            self.low_fidelity_tables.get(fidelity) or self.table, genotype[None], rng
        )

    def _draw_trainings(self, table: "Table", genotypes: Genotypes, rng: Rng) -> Evaluation:
        trainings = self.drawn_from(table.trainings)
        rows = trainings.draw(self.space.keys(genotypes), rng)
        return Evaluation(
            {"valid_acc": trainings.columns["valid_acc"][rows]},
            trainings.columns["train_time"][rows],
        )

    def held_out_metrics(self, genotypes: Genotypes) -> Columns:
        return {"test_acc": self.table.trainings.mean("test_acc", self.space.keys(genotypes))}

    def true_values(self, genotypes: Genotypes) -> Columns:
        return {"valid_acc": self.table.trainings.mean("valid_acc", self.space.keys(genotypes))}

    def architectures(self, measured: bool = False) -> Genotypes:
        trainings = self.table.trainings
        keys = trainings.keys
        return from_keys(keys[trainings.mean("measured", keys) == 1] if measured else keys)

    def records(self) -> "pl.DataFrame":
        from evoarch_nasbench101.table import load_records

        return load_records()

    def fingerprints(self) -> dict[str, str]:
        return {"data": self.table.fingerprint} | {
            f"{epochs}-epoch results": table.fingerprint
            for epochs, table in self.low_fidelity_tables.items()
        }
