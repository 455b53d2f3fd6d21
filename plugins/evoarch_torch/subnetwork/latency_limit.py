"""Turns a latency limit into a limit on the predicted latency, so that designs lie on it."""

import logging
from functools import partial
from typing import Any

from evoarch import Genotypes, UserError
from evoarch_torch.subnetwork import latency
from evoarch_torch.subnetwork.builder import SubnetworkBuilder
from evoarch_torch.subnetwork.limits import Limit
from evoarch_torch.subnetwork.plan import apply_plan
from evoarch_torch.subnetwork.space import SubnetworkSpace

logger = logging.getLogger("evoarch.torch")

TARGET_FRACTION = 0.94
"""The first designs aim at this fraction of the limit, which leaves a margin for noise."""

CORRECTION_COUNT = 4


def set_latency_limit(
    space: SubnetworkSpace, builder: SubnetworkBuilder, limit: Limit | None
) -> None:
    """Fit the latency model of `space`, and correct its limit by measuring designs on it."""

    def measure_design(genotype: Genotypes) -> latency.Latency:
        model = apply_plan(builder.model, builder.create_plan(space.design(genotype)))
        return latency.measure_latency(model, builder.model, builder.example, latency.TRIAL_SECONDS)

    smallest = latency.fit_latency_model(space, measure_design)
    if limit is None:
        return

    get_load = partial(_get_load, limit)
    if get_load(smallest) > 1:
        raise UserError(
            f"No sub-network meets {limit}. The smallest takes {smallest.seconds:.3g} s, "
            f"{smallest.fraction:.0%} of the model's time on example_inputs. With a small batch, "
            "fixed overheads dominate: pass a batch of the size that you deploy with."
        )
    index = space.cost_model.metrics.index("latency")
    floor = space.compute_costs(space.smallest_genotype[None])[0, index]
    space.limits[index] = max(floor, smallest.fraction / get_load(smallest) * TARGET_FRACTION)
    for _ in range(CORRECTION_COUNT):
        optimum = space.create_estimated_optima(space.limits[None])
        predicted = space.compute_costs(optimum)[0, index]
        corrected = predicted * TARGET_FRACTION / get_load(measure_design(optimum[0]))
        space.limits[index] = max(floor, (space.limits[index] + corrected) / 2)


def confirm_latency(builder: SubnetworkBuilder, design: dict[str, Any], limit: Limit) -> None:
    """Measure the answer once more, independently of the timings that selected it, and log that."""
    model = apply_plan(builder.model, builder.create_plan(design))
    result = latency.measure_latency(model, builder.model, builder.example, latency.FINAL_SECONDS)
    is_met = _get_load(limit, result) <= 1
    logger.log(
        logging.INFO if is_met else logging.WARNING,
        "Measured again, the best design takes %.3g s, %.1f%% of the full model's time: %s %s.",
        result.seconds,
        100 * result.fraction,
        "within" if is_met else "above",
        limit,
    )


def _get_load(limit: Limit, result: latency.Latency) -> float:
    return (result.fraction if limit.is_relative else result.seconds) / limit.value
