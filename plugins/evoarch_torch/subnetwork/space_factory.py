"""Derives the genes of a model, with the costs and the estimated errors of their values."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from evoarch_torch.complexity import count_macs_by_module
from evoarch_torch.subnetwork.calibration import Calibration
from evoarch_torch.subnetwork.cost_model import CONSTANT, ONE, CostModel, Factor
from evoarch_torch.subnetwork.layers import is_weight_layer
from evoarch_torch.subnetwork.models import is_inside
from evoarch_torch.subnetwork.plan import Block, Plan, UnitGroup
from evoarch_torch.subnetwork.sensitivity import DivergenceMeter
from evoarch_torch.subnetwork.space import REFINED, Dimension, list_widths
from evoarch_torch.subnetwork.structure import Structure
from evoarch_torch.subnetwork.supernet import Supernet

METRICS = ("macs", "params", "activations", "layers", "calls", "latency")
"""Latency is fitted as a combination of the others. `calls` is 1 for every design."""

MAX_WIDTH_COUNT = 64
MIN_CHANNEL_FRACTION, MIN_CHANNEL_COUNT = 1 / 16, 2
PROBE_SAMPLE_COUNT, PROBE_BATCH_SIZE = 64, 16
TOKEN_PROBE_SAMPLE_COUNT, TOKEN_PROBE_BATCH_SIZE = 16, 8
"""With an output for each token, fewer samples are as precise, and each takes more memory."""

FAILED_PROBE_ERROR = 1e12


class WidthGene(NamedTuple):
    """One width, which several groups share if a Hugging Face config requires it."""

    name: str
    groups: list[UnitGroup]
    widths: list[int]


class Layout:
    """The genes of a model: its widths, followed by its blocks."""

    def __init__(self, structure: Structure, round_to: int, config_compatible: bool) -> None:
        group_sets: list[tuple[list[UnitGroup], list[int] | None]]
        if config_compatible:
            group_sets = [(b.groups, b.widths) for b in structure.config_bindings if b.groups]
        else:
            group_sets = [([group], None) for group in structure.groups]
        genes = (_create_width_gene(groups, widths, round_to) for groups, widths in group_sets)
        self.width_genes = [gene for gene in genes if len(gene.widths) > 1]
        blocks = structure.blocks
        for binding in structure.config_bindings:
            if binding.blocks and all(block in blocks for block in binding.blocks):
                blocks = [block for block in blocks if block is not binding.blocks[0]]  # not empty
        self.blocks = {f"{block.name} (block)": block for block in blocks}

    @property
    def gene_count(self) -> int:
        return len(self.width_genes) + len(self.blocks)

    def create_plan(self, supernet: Supernet, design: Mapping[str, Any]) -> Plan:
        """Plan the sub-network of a design. A gene that is not named keeps its full value."""
        widths = {
            group: design[gene.name]
            for gene in self.width_genes
            if design.get(gene.name)
            for group in gene.groups
        }
        removed = [block for name, block in self.blocks.items() if not design.get(name, True)]
        plan = supernet.create_plan(widths, removed)
        plan.is_refined = bool(design.get(REFINED.name))
        return plan

    def find_block_gene(self, *names: str) -> int:
        """Return the index of the gene whose block contains all `names`, or else -1."""
        for index, block in enumerate(self.blocks.values(), start=len(self.width_genes)):
            if all(is_inside(name, block.stubs) for name in names):
                return index
        return -1


def _create_width_gene(
    groups: list[UnitGroup], widths: list[int] | None, round_to: int
) -> WidthGene:
    group = groups[0]
    name = group.name
    if len(groups) > 1:
        name = ".".join("*" if part.isdigit() else part for part in name.split("."))
    multiple, min_width, unit_name = group.partition_count, 1, group.unit_name
    if unit_name == "channels":
        unit_size = min(member.indices.shape[1] for member in group.members)
        multiple = math.lcm(multiple, round_to // math.gcd(round_to, unit_size))
        min_width = max(MIN_CHANNEL_COUNT, math.ceil(MIN_CHANNEL_FRACTION * group.unit_count))
        unit_name = "channels" if unit_size == 1 else "channel groups"
    widths = widths or list_widths(group.unit_count, multiple, min_width, MAX_WIDTH_COUNT)
    return WidthGene(f"{name} ({group.unit_count} {unit_name})", groups, widths)


def create_dimensions(
    layout: Layout, supernet: Supernet, calibration: Calibration
) -> list[Dimension]:
    """Measure the divergence of one cut for each gene, and extend it along the error curves."""
    if calibration.has_token_outputs:
        batches = calibration.take_batches(TOKEN_PROBE_SAMPLE_COUNT, TOKEN_PROBE_BATCH_SIZE)
    else:
        batches = calibration.take_batches(PROBE_SAMPLE_COUNT, PROBE_BATCH_SIZE)
    meter = DivergenceMeter(supernet.model, batches)

    def measure_cut(name: str, value: Any) -> float:
        model = supernet.build_model(layout.create_plan(supernet, {name: value}), True)
        divergence = meter.measure_divergence(model)
        return max(divergence, 1e-20) if math.isfinite(divergence) else FAILED_PROBE_ERROR

    dimensions = []
    for name, groups, widths in layout.width_genes:
        curve = np.sum([supernet.compute_error_curve(group)[widths].numpy() for group in groups], 0)
        curve = curve + 1e-6 * (curve[0] + 1e-20) * (1 - np.divide(widths, widths[-1]))
        index = int(np.abs(np.array(widths[:-1]) - 0.4 * widths[-1]).argmin())
        errors = curve * measure_cut(name, widths[index]) / curve[index]
        parent = layout.find_block_gene(*(m.name for group in groups for m in group.members))
        dimensions.append(Dimension(name, widths, errors.tolist(), parent))
    for name in layout.blocks:
        dimensions.append(Dimension(name, [False, True], [measure_cut(name, False), 0.0]))
    return [*dimensions, REFINED]


def create_cost_model(layout: Layout, supernet: Supernet, calibration: Calibration) -> CostModel:
    """Express the cost of every layer and parameter as a function of the genes."""
    model, cost_model = supernet.model, CostModel(layout.gene_count + 1, METRICS)
    shares: dict[tuple[str, str | int], list[tuple[int, float]]] = defaultdict(list)
    attention_genes = defaultdict(list)
    for index, gene in enumerate(layout.width_genes):
        for group in gene.groups:
            for member in group.members:
                shares[member.name, member.axis].append(
                    (index, member.indices.numel() / member.size)
                )
            if group.unit_name != "channels":
                attention_genes[group.name].append(index)

    def get_axis_factor(name: str, axis: str | int) -> Factor:
        axis_shares = shares.get((name, axis), [])
        return (*axis_shares, (CONSTANT, 1.0 - sum(share for _, share in axis_shares)))

    def get_block_factor(name: str) -> Factor:
        return ((layout.find_block_gene(name), 1.0),)  # -1 is also the index of the constant

    def get_layer_factors(name: str) -> tuple[Factor, Factor, Factor]:
        inputs, outputs = get_axis_factor(name, "input"), get_axis_factor(name, "output")
        return inputs, outputs, get_block_factor(name)

    for name, macs in count_macs_by_module(model, calibration.example).items():
        factors = get_layer_factors(name)
        if not is_weight_layer(model.get_submodule(name)):
            # The products between queries, keys and values.
            owners = [genes for owner, genes in attention_genes.items() if is_inside(name, [owner])]
            if len(owners) == 1 and len(owners[0]) == 1:
                factors = (((owners[0][0], 1.0),), ONE, get_block_factor(name))
        cost_model.add_summand(factors, macs=macs)
    for name, parameter in model.named_parameters():
        inputs, outputs, block = get_layer_factors(name.rpartition(".")[0])
        if dims := [dim for dim in range(parameter.ndim) if (name, dim) in shares]:
            inputs, outputs = ONE, get_axis_factor(name, dims[0])
        factors = (inputs if parameter.ndim > 1 else ONE, outputs, block)
        cost_model.add_summand(factors, params=parameter.numel())
    for name, size in supernet.structure.output_sizes.items():
        _, outputs, block = get_layer_factors(name)
        cost_model.add_summand((ONE, outputs, block), activations=size)
        cost_model.add_summand((ONE, ONE, block), layers=1)
    for name, stub in _list_constant_stubs(list(layout.blocks.values())):
        is_removed = ((layout.find_block_gene(name), -1.0), (CONSTANT, 1.0))
        factors = (ONE, get_axis_factor(stub.last_layer, "output"), is_removed)
        cost_model.add_summand(factors, params=stub.channel_count)
    cost_model.add_summand((ONE, ONE, ONE), calls=1)
    cost_model.compile_summands()
    return cost_model


def _list_constant_stubs(blocks: list[Block]) -> list[tuple[str, Any]]:
    return [item for block in blocks for item in block.stubs.items() if item[1].last_layer]
