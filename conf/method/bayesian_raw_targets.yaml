# @package _global_
defaults:
  - override /algorithm: bayesian_evolution
surrogate:
  ranks: false
