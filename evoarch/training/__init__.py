"""Problems whose evaluations are real trainings."""

from evoarch.training.outcome import outcome_of
from evoarch.training.problem import Known, TrainingProblem

__all__ = ["Known", "TrainingProblem", "outcome_of"]
