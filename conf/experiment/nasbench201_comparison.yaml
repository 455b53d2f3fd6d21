# @package _global_
# The seven published methods on NAS-Bench-201's three data sets.
defaults:
  - override /problem: nasbench201
repeats: 300
report:
  baseline: regularized_evolution
hydra:
  sweeper:
    params:
      problem.dataset: cifar10-valid,cifar100,ImageNet16-120
      method: >-
        random_search_no_cache,regularized_evolution_no_cache,random_search,regularized_evolution,
        neural_predictor,nas_ea_fa,nas_ea_fa_v2
