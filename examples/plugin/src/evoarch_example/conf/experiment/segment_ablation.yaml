# @package _global_
# Does mutating neighbouring genes together help where neighbours interact?
defaults:
  - override /problem: nk_landscape
  - override /algorithm: regularized_evolution
repeats: 300
hydra:
  sweeper:
    params:
      mutation: segment,bitwise
      mutation.rate: 0.05,0.1,0.2
