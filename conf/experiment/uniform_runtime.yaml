# @package _global_
# The runtime of (1+1)-ENAS on UNIFORM against n, for both mutations.
defaults:
  - override /problem: uniform
repeats: 10000
hydra:
  sweeper:
    params:
      mutation: local,global
      problem.n: range(12,101,8)
