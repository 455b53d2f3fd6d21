"""The generation, the parents and the logged values of each evaluation, for the history."""

from typing import Any

from evoarch.arrays import Genotypes
from evoarch.engine.requests import EvaluatedBatch
from evoarch.identity.hashing import to_json_value
from evoarch.toolboxes.batch import Toolbox


class Lineage:
    """Follows one run. `rows` has an entry for each paid evaluation, in order."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._pending_rows: dict[bytes, dict[str, Any]] = {}
        self.rows: list[dict[str, Any]] = []

    def add_pending(self, genotypes: Genotypes, generation: int) -> None:
        assert self._toolbox.genealogy
        logged = to_json_value(self._toolbox.logged)
        all_parents = self._toolbox.genealogy.get_parents(genotypes)
        for genotype, parents in zip(genotypes, all_parents, strict=True):
            row: dict[str, Any] = {"generation": generation, "parent": None}
            row.update(zip(("parent", "other_parent"), parents, strict=False))
            self._pending_rows.setdefault(genotype.tobytes(), row | logged)

    def get_row(self, genotype: Genotypes) -> dict[str, Any]:
        return self._pending_rows.get(genotype.tobytes(), {})

    def record_batch(self, batch: EvaluatedBatch) -> None:
        self.rows += map(self.get_row, batch.genotypes)

    def remove_pending(self, genotypes: Genotypes) -> None:
        for genotype in genotypes:
            self._pending_rows.pop(genotype.tobytes(), None)
