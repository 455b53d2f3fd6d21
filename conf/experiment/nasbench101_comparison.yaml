# @package _global_
# The five published methods on NAS-Bench-101.
defaults:
  - override /problem: nasbench101
repeats: 300
history: improvements
report:
  baseline: regularized_evolution
hydra:
  sweeper:
    params:
      method: random_search,regularized_evolution,neural_predictor,nas_ea_fa,nas_ea_fa_v2
