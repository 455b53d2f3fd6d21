"""The `Space` of a user's declaration."""

import copy
import functools
import json
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evoarch.arrays import Columns, Floats, Genotypes, Ints, Mask, Rng
from evoarch.errors import UserError
from evoarch.identity.hashing import to_json_value
from evoarch.spaces.conditions import Requirement, encode_value
from evoarch.spaces.descriptor_cache import DescriptorCache
from evoarch.spaces.domains import Domain, WeightedChoice
from evoarch.spaces.expansion import Expansion
from evoarch.spaces.features import DescriptorFeatures, GeneFeatures
from evoarch.spaces.region import Region
from evoarch.spaces.space import MAX_LISTED_GENOTYPES, Space
from evoarch.spaces.tree import ABSENT

MAX_LISTED_WITH_DESCRIPTORS = 2000
"""The largest space that is enumerated if `describe` has to be called for every design."""

DESCRIPTOR_SCALING_SAMPLES = 32

Rule = Callable[[dict[str, Any]], bool]

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False)


class DeclaredSpace(Space):
    """A space that is built from a mapping of names to genes.

    An inactive gene is omitted from the design, and does not distinguish two architectures.

    Args:
        declaration: The genes by name, in any of the forms of a space.
        valid: A function that returns whether a design may be evaluated.
        describe: A function from a design to a dict of numbers that need no training.

    Attributes:
        domains: The domain of each gene, which converts between codes and values.
        tree: The nested structure of a design.

    Raises:
        UserError: If the declaration is invalid. The message names the gene.
    """

    def __init__(
        self, declaration: Mapping[str, Any], valid: Rule | None = None, describe: Any = None
    ) -> None:
        expansion = Expansion(declaration)
        super().__init__(expansion.genes)
        self.domains = expansion.domains
        self.repeats = expansion.repeats
        self.tree = expansion.root
        self.constrained = valid is not None
        self.slow = valid is not None or describe is not None
        self._conditions = expansion.conditions
        self._rule = valid
        self._weighted_domains = {
            column: domain
            for column, domain in enumerate(self.domains)
            if isinstance(domain, WeightedChoice)
        }
        self._descriptor_cache: DescriptorCache | None = None
        if describe is not None:
            example = Region(self, {}).sample(1, np.random.default_rng(0))[0]
            self._descriptor_cache = DescriptorCache(describe, self.design(example))
            self.free = self._descriptor_cache.names

    def __repr__(self) -> str:
        pairs = zip(self.genes, self.domains, strict=True)
        return str(to_json_value({gene.name: domain.get_definition() for gene, domain in pairs}))

    def definitions(self) -> dict[str, Any]:
        """Return the form, parameters and conditions of each gene, by the gene's name."""
        conditions_by_column = dict(self._conditions)
        definitions = {}
        for column, (gene, domain) in enumerate(zip(self.genes, self.domains, strict=True)):
            form_name, parameters = domain.get_definition()
            conditions = [
                [list(map(self._describe_requirement, alternative)) for alternative in condition]
                for condition in conditions_by_column.get(column, ())
            ]
            definitions[gene.name] = (form_name, parameters | {"when": None}, conditions)
        return definitions

    def _describe_requirement(self, requirement: Requirement) -> tuple[Any, ...]:
        definition = (self.genes[requirement.column].name, requirement.codes, requirement.bounds)
        return ("not", *definition) if requirement.is_negated else definition

    def sample(self, count: int, rng: Rng) -> Genotypes:
        genotypes = super().sample(count, rng)
        for column, domain in self._weighted_domains.items():
            genotypes[:, column] = domain.select_codes(rng.random(count))
        return genotypes

    def active(self, genotypes: Genotypes) -> Mask | None:
        return self._canonicalize_genotypes(genotypes)[1] if self._conditions else None

    def _canonicalize_genotypes(self, genotypes: Genotypes) -> tuple[Genotypes, Mask]:
        """Return genotypes that are equal for equal designs, and the mask of their active genes."""
        genotypes, active = genotypes.copy(), np.ones(genotypes.shape, dtype=bool)
        for domain, columns in self._snapped_columns:
            genotypes[:, columns] = domain.snapped(genotypes[:, columns])
        results: dict[int, Mask] = {}  # the genes of a block share their requirement objects

        def check_requirement(requirement: Requirement) -> Mask:
            if id(requirement) not in results:
                results[id(requirement)] = requirement.is_satisfied(genotypes, active)
            return results[id(requirement)]

        for column, conditions in self._conditions:
            for condition in conditions:
                alternatives = (
                    functools.reduce(operator.and_, map(check_requirement, alternative), np.True_)
                    for alternative in condition
                )
                active[:, column] &= functools.reduce(np.logical_or, alternatives)
        return genotypes * active, active

    @cached_property
    def _snapped_columns(self) -> list[tuple[Domain, list[int]]]:
        """The continuous genes with finitely many values, grouped by domain."""
        columns_by_domain = defaultdict(list)
        for column, domain in enumerate(self.domains):
            if self.continuous[column] and domain.count < math.inf:
                columns_by_domain[repr(domain.get_definition())].append(column)
        return [(self.domains[columns[0]], columns) for columns in columns_by_domain.values()]

    def designs(self, genotypes: Genotypes, as_json: bool = False) -> list[dict[str, Any]]:
        """Decode a batch of genotypes.

        Args:
            genotypes: One genotype per row.
            as_json: Whether to replace values that are not JSON-serializable with their labels.

        Returns:
            One design per row.
        """
        decoders = [domain.label if as_json else domain.value for domain in self.domains]
        if (active := self.active(genotypes)) is None:
            active = np.ones(genotypes.shape, dtype=bool)
        designs = []
        for codes, active_flags in zip(genotypes.tolist(), active.tolist(), strict=True):
            column_values = [
                decode(code) if is_active else ABSENT
                for decode, code, is_active in zip(decoders, codes, active_flags, strict=True)
            ]
            designs.append(self.tree.build_value(column_values))
        return designs

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        return self.designs(genotype[None])[0]

    @property
    def decoder(self) -> Callable[[Genotypes], dict[str, Any]]:
        without_user_code = copy.copy(self)
        without_user_code._rule = without_user_code._descriptor_cache = None
        return without_user_code.design

    def genotype(self, design: dict[str, Any]) -> Genotypes:
        column_values: dict[int, Any] = {}
        self.tree.extract_columns(design, column_values)
        genotype = np.where(self.continuous, 0.5, self.sizes // 2).astype(self.dtype)
        for column, value in column_values.items():
            genotype[column] = encode_value(self.genes[column].name, self.domains[column], value)
        active = self._canonicalize_genotypes(genotype[None])[1]
        for column in np.flatnonzero(active).tolist():
            if column not in column_values and self.domains[column].count > 1:
                raise UserError(f"The design {design} lacks the gene {self.genes[column].name!r}.")
        return genotype

    def valid(self, genotypes: Genotypes) -> Mask:
        if self._rule is None:
            return super().valid(genotypes)
        results = []
        for design in self.designs(genotypes):
            try:
                results.append(bool(self._rule(design)))
            except Exception as error:
                raise UserError(f"The validity rule raised {error!r} on {design}.") from error
        return np.array(results, dtype=bool)

    def keys(self, genotypes: Genotypes) -> Ints:
        if self._conditions or self._snapped_columns:
            genotypes = self._canonicalize_genotypes(genotypes)[0]
        return super().keys(genotypes)

    @cached_property
    def architectures(self) -> Genotypes | None:
        max_count = MAX_LISTED_WITH_DESCRIPTORS if self.free else MAX_LISTED_GENOTYPES
        counts = [domain.count for domain in self.domains]
        if max(counts) > max_count or math.prod(counts) > max_count:
            return None
        grid = np.zeros((1, 0))
        for codes in (domain.codes() for domain in self.domains):
            grid = np.column_stack([grid.repeat(len(codes), axis=0), np.tile(codes, len(grid))])
        return self.distinct(grid.astype(self.dtype))

    def parse(self, texts: Sequence[str]) -> Genotypes:
        genotypes = [self.genotype(json.loads(text)) for text in texts]
        return np.array(genotypes, dtype=self.dtype).reshape(len(texts), len(self.genes))

    def text(self, genotypes: Genotypes) -> list[str]:
        """Return each design as JSON."""
        return list(map(_JSON_ENCODER.encode, self.designs(genotypes, as_json=True)))

    def descriptors(self, genotypes: Genotypes) -> Columns:
        if self._descriptor_cache is None:
            return {}
        return self._descriptor_cache.get_columns(
            self.keys(genotypes), lambda rows: self.designs(genotypes[rows])
        )

    def encode(self, genotypes: Genotypes) -> Floats:
        """Return the encoding of the genes, followed by the scaled descriptors.

        An inactive categorical gene has an all-zero one-hot, and any other inactive gene is 0.5.
        """
        canonical, active = self._canonicalize_genotypes(genotypes)
        encoding = super().encode(canonical)
        if self._conditions:
            gene_indices, categories, _ = self._encoding
            inactive_encoding = np.float32(0.5) * (categories < 0)
            encoding = np.where(active[:, gene_indices], encoding, inactive_encoding)
        return self._append_descriptors(encoding, genotypes)

    def gene_features(self, genotypes: Genotypes) -> Floats:
        return self._gene_features(*self._canonicalize_genotypes(genotypes))

    def features(self, genotypes: Genotypes) -> Floats:
        return self._append_descriptors(self.gene_features(genotypes), genotypes)

    @cached_property
    def _gene_features(self) -> GeneFeatures:
        return GeneFeatures(self, [column for column, _ in self._conditions])

    def _append_descriptors(self, features: Floats, genotypes: Genotypes) -> Floats:
        if not self.free:
            return features
        return np.hstack([features, self._descriptor_features(self.descriptors(genotypes))])

    @cached_property
    def _descriptor_features(self) -> DescriptorFeatures:
        sample = Region(self, {}).sample(DESCRIPTOR_SCALING_SAMPLES, np.random.default_rng(0))
        return DescriptorFeatures(self.descriptors(sample))
