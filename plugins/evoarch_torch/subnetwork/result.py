"""The result of a sub-network search."""

import json
import logging
from typing import TYPE_CHECKING, Any

from evoarch import Result, UserError
from evoarch_torch.subnetwork.designs import to_design
from evoarch_torch.subnetwork.problem import SubnetworkProblem

if TYPE_CHECKING:
    from torch import nn

logger = logging.getLogger("evoarch.torch")


class SubnetworkResult(Result):
    """An `evoarch.Result` that can build its designs."""

    _problem: SubnetworkProblem

    def __init__(self, result: Result, problem: SubnetworkProblem) -> None:
        vars(self).update(vars(result), _problem=problem)

    def build_model(self, design: Any = None) -> "nn.Module":
        """Build a sub-network as it was evaluated, in evaluation mode.

        Args:
            design: A row of `front` or `history`, its `genotype` text, or a dict of genes like
                `best`. By default, the best design.

        Returns:
            A model of the full model's class, which shares no memory with it.

        Raises:
            UserError: If `design` is not in the space, or the full model has changed since.
        """
        from evoarch_torch.subnetwork.models import hash_weights
        from evoarch_torch.subnetwork.pretrained_config import has_config

        builder, space = self._problem.builder, self._problem.space
        if hash_weights(builder.model) != builder.fingerprints["model's state_dict"]:
            raise UserError(
                "The model's weights have changed since the search. Restore them, or search again."
            )
        design = space.design(space.genotype(self.best if design is None else to_design(design)))
        plan = builder.create_plan(design)
        if has_config(builder.model) and (plan.indices or plan.stubs) and not plan.config:
            logger.info(
                "No config describes this design, so from_pretrained cannot load it. Save it with "
                "torch.save or torch.export, or search with config_compatible=True."
            )
        return builder.build_model(design)


def finish_search(result: Result, problem: SubnetworkProblem) -> None:
    """Measure the best design's latency again, and save the designs for `load_subnetwork`."""
    from evoarch_torch.subnetwork.latency_limit import confirm_latency
    from evoarch_torch.subnetwork.storage import save_subnetworks

    if not result.runs["objective"].count():
        return
    if limit := problem.size_limits.get("latency"):
        confirm_latency(problem.builder, result.best, limit)
    if result.folder:
        front = result.front["genotype"].to_list() if len(result.objectives) > 1 else []
        save_subnetworks(problem.builder, [result.best, *map(json.loads, front)], result.folder)
