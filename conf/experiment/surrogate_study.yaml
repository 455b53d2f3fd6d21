# @package _global_
# How well a surrogate ranks, by its training set. It takes surrogate=NAME and problem=nasbench201.
defaults:
  - override /problem: nasbench101
  - override /study: surrogate_ranking
repeats: 30
hydra:
  sweeper:
    params:
      study.sampling: random,diverse
      study.augmentation: false,true
