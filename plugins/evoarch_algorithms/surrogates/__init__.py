"""Regression models that predict fitness from the features of a genotype."""
