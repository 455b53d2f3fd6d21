# @package _global_
defaults:
  - override /algorithm: nas_ea_fa_v2
  - override /mutation: guided_bitwise
  - override /crossover: guided_uniform
  - override /initialization: guided
