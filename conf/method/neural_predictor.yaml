# @package _global_
defaults:
  - override /algorithm: neural_predictor
