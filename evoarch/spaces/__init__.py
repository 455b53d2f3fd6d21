"""Search spaces: genes, the `Space` base class, and the spaces that users declare."""

from evoarch.spaces.conditions import AllOf, Inactive
from evoarch.spaces.declared_space import DeclaredSpace
from evoarch.spaces.distributions import Distribution
from evoarch.spaces.domains import create_choice, create_weighted_choice
from evoarch.spaces.files import read_space
from evoarch.spaces.fitter import Fit, Fitter
from evoarch.spaces.space import Blocks, Paths

__all__ = [
    "AllOf",
    "Blocks",
    "DeclaredSpace",
    "Distribution",
    "Fit",
    "Fitter",
    "Inactive",
    "Paths",
    "create_choice",
    "create_weighted_choice",
    "read_space",
]
