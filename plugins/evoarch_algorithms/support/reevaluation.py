"""The `reevaluate` option of the (1+1) and (μ+λ) algorithms."""

from dataclasses import dataclass

from evoarch import Algorithm, Toolbox, UserError, option


@dataclass
class Reevaluating(Algorithm):
    """The base of algorithms that can evaluate parents again, so that noise does not persist."""

    reevaluate: bool = option(False, "whether parents are evaluated again in every generation")

    def check(self, toolbox: Toolbox) -> None:
        if self.reevaluate and toolbox.cache:
            raise UserError(
                "algorithm.reevaluate needs cache=false: the cache would repeat old results."
            )
