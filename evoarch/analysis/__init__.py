"""Analysis of result tables: summaries, Pareto fronts, importances and plots of one search."""
