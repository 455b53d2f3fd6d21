# @package _global_
defaults:
  - override /algorithm: nas_ea_fa_v2
  - override /crossover: guided_uniform
