# @package _global_
defaults:
  - override /algorithm: regularized_evolution
