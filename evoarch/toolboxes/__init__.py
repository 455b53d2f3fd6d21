"""The DEAP toolboxes: the batch toolbox that algorithms receive, and the classic one."""

from evoarch.toolboxes.individual import Individual
from evoarch.toolboxes.seen import Seen

__all__ = ["Individual", "Seen"]
