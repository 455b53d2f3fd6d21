"""The benchmark as a problem."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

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
from evoarch.errors import unknown
from evoarch_nasbench201.cells import (
    DIGIT_VALUES,
    EDGES,
    OPERATIONS,
    PARAMETERS,
    get_cell_strings,
    get_cells,
)
from evoarch_nasbench201.space import TEN_CLASS_BASE, CellSpace

if TYPE_CHECKING:
    import polars as pl

    from evoarch_nasbench201.low_fidelity import LowFidelityTable
    from evoarch_nasbench201.table import Table

PROTOCOL = "; best observed validation accuracy; test accuracies are class means"
LOW_FIDELITY_PROTOCOL = (
    "; cheaper trainings are charged too, and only a whole one can be the result"
)
NO_TEST_ACCURACIES_NOTE = (
    "No test accuracies yet: `evoarch data fetch nasbench201` adds them, to these results too."
)


class Dataset(NamedTuple):
    budget: float
    base: int


DATASETS = {
    "cifar10-valid": Dataset(200_000, TEN_CLASS_BASE),
    "cifar100": Dataset(400_000, 79_156),
    "ImageNet16-120": Dataset(2_000_000, 80_456),
}
ALIASES = {"cifar10": "cifar10-valid", "imagenet": "ImageNet16-120"}

_get_space = functools.cache(CellSpace)


@dataclass
class NasBench201(NoiseOption, Problem):
    """15,625 cells trained on three data sets."""

    dataset: str = option("cifar10-valid", "cifar10, cifar100 or ImageNet16-120")
    objective: list[Literal["valid_acc", "params", "latency"]] = option(
        ["valid_acc"], "valid_acc, params, latency, or a list of them"
    )
    fidelities: list[Literal[12, 200]] | None = option(
        None, "[12,200] to search on the separate 12-epoch trainings first"
    )
    curves: bool | None = option(
        None, "whether a 200-epoch training can be stopped after any epoch"
    )

    lanes = 700

    def __post_init__(self) -> None:
        names = {_normalize_name(name): name for name in DATASETS} | ALIASES
        if _normalize_name(self.dataset) not in names:
            raise unknown("problem.dataset", self.dataset, [*DATASETS, "cifar10"])
        self.dataset = names[_normalize_name(self.dataset)]
        if self.fidelities and self.fidelities[-1] != 200:
            raise UserError(f"problem.fidelities must rise to 200 epochs, not {self.fidelities}.")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def table(self) -> "Table":
        from evoarch_nasbench201.table import open_table

        return open_table(self.dataset)

    @functools.cached_property
    def low_fidelity_tables(self) -> dict[str, "LowFidelityTable"]:
        """The additional tables that the options `fidelities` and `curves` need."""
        from evoarch_nasbench201.low_fidelity import load_learning_curves, load_short_trainings

        short = (
            {"12-epoch results": load_short_trainings(self.dataset)}
            if 12 in (self.fidelities or ())
            else {}
        )
        return short | ({"curves": load_learning_curves(self.dataset)} if self.curves else {})

    @property
    def has_curves(self) -> bool:
        return bool(self.curves)

    @property
    def space(self) -> CellSpace:
        return _get_space(DATASETS[self.dataset].base)

    @property
    def objectives(self) -> tuple[Objective, ...]:
        max_parameters = self.space.base + 6 * int(PARAMETERS.max())
        objectives = {
            "valid_acc": Objective("valid_acc", "maximize", "%", reference=0),
            "params": Objective("params", "minimize", reference=max_parameters),
            "latency": Objective("latency", "minimize", "s"),
        }
        return tuple(objectives[name] for name in self.objective)

    @property
    def presets(self) -> Presets:
        return Presets(Budget(cost=DATASETS[self.dataset].budget), {"bananas.encoding": "paths"})

    @property
    def about(self) -> About:
        has_test_accuracies = self.table.has_test_accuracies
        return About(
            title=f"NAS-Bench-201 ({self.dataset})",
            protocol=self.drawing("200-epoch training")
            + PROTOCOL
            + (LOW_FIDELITY_PROTOCOL if self.low_fidelity_tables else ""),
            source="; ".join(
                [
                    self.table.source,
                    *(
                        f"{name}: {table.source}"
                        for name, table in self.low_fidelity_tables.items()
                    ),
                ]
            ),
            space="nasbench201",
            notes=() if has_test_accuracies else (NO_TEST_ACCURACIES_NOTE,),
            incomplete=not has_test_accuracies,
            test="test_acc",
            scores=("test_acc", "params"),
        )

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        keys, trainings = self.space.keys(genotypes), self.drawn_from(self.table.trainings)
        rows = trainings.draw(keys, rng)
        values = {
            "valid_acc": trainings.columns["valid_acc"][rows],
            "latency": self.table.latency[keys],
        }
        return Evaluation(values, trainings.columns["train_time"][rows])

    def learning_curve(self, genotype: Genotypes, fidelity: Any, rng: Rng) -> Evaluation:
        if fidelity != 12 and not self.curves:
            return super().learning_curve(genotype, fidelity, rng)
        keys = self.space.keys(genotype[None])
        table = self.low_fidelity_tables["12-epoch results" if fidelity == 12 else "curves"]
        trainings = self.drawn_from(table.trainings)
        (row,) = trainings.draw(keys, rng)
        accuracies = np.atleast_1d(
            trainings.columns["valid_acc" if fidelity == 12 else "curve"][row]
        )
        steps = len(accuracies)
        values = {
            "valid_acc": accuracies.astype(float),
            "latency": self.table.latency[keys].repeat(steps),
        }
        return Evaluation(values, np.full(steps, trainings.columns["train_time"][row] / steps))

    def held_out_metrics(self, genotypes: Genotypes) -> Columns:
        names = ("test_acc", "ori_test_acc") if self.table.has_test_accuracies else ()
        keys = self.space.keys(genotypes)
        return {name: self.table.trainings.mean(f"{name}_mean", keys) for name in names}

    def true_values(self, genotypes: Genotypes) -> Columns:
        keys, table = self.space.keys(genotypes), self.table
        return {
            "valid_acc": table.trainings.mean("valid_acc", keys),
            "latency": table.latency[keys],
        }

    def architectures(self, measured: bool = False) -> Genotypes:
        return get_cells().genotypes[self.table.trainings.keys]

    def records(self) -> "pl.DataFrame":
        from evoarch_nasbench201.table import load_records

        return load_records(self.dataset, self.space.base)

    def cell_text(self, design: dict[str, Any]) -> str:
        """Return the official string, with dead edges. A `matrix` is indexed `[head][tail]`."""
        if "matrix" in design:
            matrix, numbered = np.asarray(design["matrix"]), dict(enumerate(OPERATIONS))
            design = {f"edge_{tail}_{head}": numbered[matrix[head, tail]] for tail, head in EDGES}
        return get_cell_strings()[self.space.genotype(design).dot(DIGIT_VALUES)]

    def fingerprints(self) -> dict[str, str]:
        return {"data": self.table.fingerprint} | {
            name: table.fingerprint for name, table in self.low_fidelity_tables.items()
        }


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
