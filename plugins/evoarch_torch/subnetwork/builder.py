"""The analysis of one model: everything that a search needs before its first trial."""

import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import nn

from evoarch import UserError
from evoarch_torch.model_inputs import list_tensors
from evoarch_torch.subnetwork import space_factory
from evoarch_torch.subnetwork.calibration import Calibration
from evoarch_torch.subnetwork.models import (
    copy_shared_parameters,
    copy_structure,
    hash_tensors,
    hash_weights,
)
from evoarch_torch.subnetwork.plan import Plan, apply_plan
from evoarch_torch.subnetwork.structure import analyze_structure
from evoarch_torch.subnetwork.supernet import Supernet
from evoarch_torch.subnetwork.verification import describe_error

logger = logging.getLogger("evoarch.torch")

CHECKED_BATCH_COUNT = 8
CONTAINER_NAMES = ("_modules", "_parameters", "_buffers")


class AnalysisOptions(NamedTuple):
    """The options of the problem that determine its space."""

    dimensions: tuple[str, ...]
    excluded: tuple[str, ...]
    round_to: int
    config_compatible: bool


class SubnetworkBuilder:
    """Builds the model of any design, and knows the genes that designs consist of."""

    def __init__(
        self,
        model: nn.Module,
        calibration: Calibration,
        options: AnalysisOptions,
        fingerprints: dict[str, str],
    ) -> None:
        start = time.perf_counter()
        self.model, self.example, self.fingerprints = model, calibration.example, fingerprints
        structure = analyze_structure(
            model,
            calibration.trace_inputs,
            options.dimensions,
            options.excluded,
            options.config_compatible,
        )
        self.uncut_parts = structure.describe_uncut_parts()
        self._layout = layout = space_factory.Layout(
            structure, options.round_to, options.config_compatible
        )
        if not layout.gene_count:
            summary = (
                f"Nothing in this {type(model).__name__} can be cut with "
                f"dimensions={list(options.dimensions)} and round_to={options.round_to}."
            )
            raise UserError("\n".join([summary, *self.uncut_parts]))
        self._latest_refined: tuple[dict[str, Any], nn.Module] | None = None
        """Kept because it is slow to build, and is usually the answer."""

        self.supernet = Supernet(model, structure, calibration)
        self._check_smallest_design(calibration)
        self.dimensions = space_factory.create_dimensions(layout, self.supernet, calibration)
        self.cost_model = space_factory.create_cost_model(layout, self.supernet, calibration)
        logger.info(
            "Found %d widths and %d removable blocks in %.1f s. The statistics take %.1f MB.",
            len(layout.width_genes),
            len(layout.blocks),
            time.perf_counter() - start,
            self.supernet.byte_count / 1e6,
        )

    def create_plan(self, design: Mapping[str, Any]) -> Plan:
        """Return the structural changes of `design`."""
        return self._layout.create_plan(self.supernet, design)

    @torch.inference_mode(False)
    def build_model(self, design: Mapping[str, Any]) -> nn.Module:
        """Build `design` with its inherited weights. It shares no memory with the full model."""
        plan = self.create_plan(design)
        if not plan.is_refined:
            return self.supernet.build_model(plan)
        if self._latest_refined is None or self._latest_refined[0] != design:
            self._latest_refined = None  # frees it before the next is built
            self._latest_refined = dict(design), self.supernet.build_model(plan, True)
        model = copy_structure(self._latest_refined[1])
        copy_shared_parameters(model, self._latest_refined[1])
        return model

    @torch.no_grad()
    def _check_smallest_design(self, calibration: Calibration) -> None:
        """Apply all cuts together, and run them on inputs that may take another control path."""
        narrowest = {gene.name: gene.widths[0] for gene in self._layout.width_genes}
        for design in (narrowest, narrowest | dict.fromkeys(self._layout.blocks, False)):
            model = apply_plan(self.model, self.create_plan(design))
            for batch in calibration.batches[:CHECKED_BATCH_COUNT]:
                try:
                    batch.map_tensors(torch.clone).run_model(model)
                except Exception as error:
                    raise UserError(
                        "The smallest sub-network fails on calibration_data, although each cut "
                        f"works on example_inputs ({describe_error(error)}). If the model's "
                        "control flow depends on the data, name the affected modules in exclude."
                    ) from error


_builders: WeakValueDictionary[Any, SubnetworkBuilder] = WeakValueDictionary()


def get_builder(
    model: nn.Module, calibration: Calibration, options: AnalysisOptions
) -> SubnetworkBuilder:
    """Analyze `model`, unless a search or result that is still referenced has already done so."""
    fingerprints = {
        "model's state_dict": hash_weights(model),
        "calibration data": hash_tensors(list_tensors(calibration.batches)),
        "shape of example_inputs": str([list(x.shape) for x in list_tensors(calibration.example)]),
    }
    parameters = tuple((value.data_ptr(), value.requires_grad) for value in model.parameters())
    attributes = tuple(
        (type(module), repr({k: v for k, v in vars(module).items() if k not in CONTAINER_NAMES}))
        for module in model.modules()
    )
    key = (parameters, attributes, options, *fingerprints.values())
    if (builder := _builders.get(key)) is None:
        builder = _builders[key] = SubnetworkBuilder(model, calibration, options, fingerprints)
    return builder
