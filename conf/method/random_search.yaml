# @package _global_
defaults:
  - override /algorithm: random_search
