# @package _global_
# What each of V2's two changes brings. Add problem=nasbench101 for the other benchmark.
defaults:
  - override /algorithm: nas_ea_fa_v2
repeats: 300
history: improvements
hydra:
  sweeper:
    params:
      algorithm.augmentation: false,true
      algorithm.diversity: false,true
