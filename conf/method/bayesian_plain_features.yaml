# @package _global_
defaults:
  - override /algorithm: bayesian_evolution
algorithm:
  features: plain
