"""Early-stopping rules: `predictive`, the default, and the usual rank-based rules."""
