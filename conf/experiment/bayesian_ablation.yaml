# @package _global_
# The default search without each of its parts. For the other benchmark, add
# problem=nasbench101 budget.evaluations=80.
repeats: 300
budget:
  evaluations: 30
report:
  baseline: bayesian_evolution
hydra:
  sweeper:
    params:
      method: >-
        bayesian_evolution,bayesian_plain_features,bayesian_random_candidates,bayesian_greedy,
        bayesian_raw_targets,bayesian_one_scale
