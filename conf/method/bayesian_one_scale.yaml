# @package _global_
defaults:
  - override /algorithm: bayesian_evolution
surrogate:
  relevance: 0
