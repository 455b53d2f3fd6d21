"""Measures weight inheritance, population-based training and checkpoints on real trainings."""
