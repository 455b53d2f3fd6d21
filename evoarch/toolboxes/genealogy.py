"""The record of which evaluated genotypes a run's offspring descend from, and their fitness."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from evoarch.arrays import Floats, Genotypes
from evoarch.operators import Variation
from evoarch.spaces.space import Space

MAX_CACHE_BYTES = 10_000_000
MIN_CAPACITY, MAX_CAPACITY = 2_000, 50_000
"""The bounds on the number of recent genotypes that are kept, whatever their size in bytes."""


class Origin(NamedTuple):
    """How an unevaluated genotype was made.

    Attributes:
        parent_keys: Its nearest evaluated ancestors: one, or two after a crossover.
        operator_kinds: The kinds of the operators that were applied to them.
    """

    parent_keys: tuple[bytes, ...] = ()
    operator_kinds: frozenset[str] = frozenset()


def is_learning_operator(component: Any) -> bool:
    """Return whether `component` is a mutation or a crossover that overrides `learn`."""
    return isinstance(component, Variation) and type(component).learn is not Variation.learn


class Genealogy:
    """Tracks ancestry in least-recently-used caches, whose keys are the bytes of genotypes.

    Attributes:
        result_count: The number of distinct genotypes whose fitness was recorded.
    """

    def __init__(self, space: Space, components: Mapping[str, Any]) -> None:
        self._space = space
        self._learning_operators = {
            kind: operator
            for kind, operator in components.items()
            if is_learning_operator(operator)
        }
        genotype_bytes = len(space.genes) * np.dtype(space.dtype).itemsize
        self._capacity = min(max(MAX_CACHE_BYTES // genotype_bytes, MIN_CAPACITY), MAX_CAPACITY)
        self._origins: OrderedDict[bytes, Origin] = OrderedDict()
        self._fitness: OrderedDict[bytes, Any] = OrderedDict()
        self.result_count = 0

    def record_offspring(self, kind: str, offspring: Genotypes, *parents: Genotypes) -> None:
        """Record that an operator of this `kind` made each offspring from its row of `parents`."""
        parent_keys_by_row = zip(*map(self._to_keys, parents), strict=True)
        origins = [self._compute_origin(kind, keys) for keys in parent_keys_by_row]
        for key, origin in zip(self._to_keys(offspring), origins, strict=True):
            self._store_entry(self._origins, key, origin)

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Record results, and pass each to the learning operators that produced its genotype."""
        keys = self._to_keys(genotypes)
        for kind, operator in self._learning_operators.items():
            parent_key_by_row = {
                row: parent_keys[0]
                for row, key in enumerate(keys)
                if kind in self._origins.get(key, Origin()).operator_kinds
                and (parent_keys := self._get_parent_keys(key))
            }
            if parent_key_by_row:
                rows, parent_keys = list(parent_key_by_row), list(parent_key_by_row.values())
                parents, parent_fitness = self._get_results(parent_keys)
                operator.learn(parents, genotypes[rows], parent_fitness, fitness[rows])
        for key, value in zip(keys, fitness.tolist(), strict=True):
            self._origins.pop(key, None)
            self.result_count += key not in self._fitness
            self._store_entry(self._fitness, key, value)

    def get_parents(self, genotypes: Genotypes) -> list[list[str]]:
        """Return the texts of each genotype's parents, the fitter one first."""
        parent_keys_by_row = map(self._get_parent_keys, self._to_keys(genotypes))
        return [
            self._space.text(self._to_genotypes(keys)) if keys else []
            for keys in parent_keys_by_row
        ]

    def get_latest_results(self, count: int) -> tuple[Genotypes, Floats]:
        """Return the `count` most recently used evaluated genotypes, and their fitness."""
        return self._get_results(list(self._fitness)[-count:])

    def _get_results(self, keys: list[bytes]) -> tuple[Genotypes, Floats]:
        return self._to_genotypes(keys), np.array([self._fitness[key] for key in keys])

    def _compute_origin(self, kind: str, direct_parent_keys: tuple[bytes, ...]) -> Origin:
        ancestor_keys, operator_kinds = list[bytes](), {kind}
        for key in direct_parent_keys:
            if key in self._fitness:
                self._fitness.move_to_end(key)
                ancestor_keys.append(key)
            else:
                origin = self._origins.get(key, Origin())
                ancestor_keys += origin.parent_keys[: 2 // len(direct_parent_keys)]
                operator_kinds |= origin.operator_kinds
        return Origin(tuple(dict.fromkeys(ancestor_keys)), frozenset(operator_kinds))

    def _get_parent_keys(self, key: bytes) -> list[bytes]:
        parent_keys = self._origins.get(key, Origin()).parent_keys
        cached_keys = filter(self._fitness.__contains__, parent_keys)
        return sorted(cached_keys, key=self._fitness.__getitem__, reverse=True)

    def _store_entry(self, cache: OrderedDict[bytes, Any], key: bytes, value: Any) -> None:
        cache[key] = value
        cache.move_to_end(key)
        if len(cache) > self._capacity:
            cache.popitem(last=False)

    def _to_keys(self, genotypes: Genotypes) -> list[bytes]:
        return [row.tobytes() for row in genotypes.astype(self._space.dtype, copy=False)]

    def _to_genotypes(self, keys: list[bytes]) -> Genotypes:
        return np.frombuffer(b"".join(keys), self._space.dtype).reshape(len(keys), -1).copy()
