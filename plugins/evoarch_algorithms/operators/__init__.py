"""Mutation, crossover, selection and initialization operators, and encodings, for any space."""
