# @package _global_
defaults:
  - override /algorithm: bayesian_evolution
algorithm:
  exploration: 0
