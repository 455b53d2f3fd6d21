# @package _global_
defaults:
  - override /algorithm: nas_ea_fa_v2
  - override /initialization: guided
