# The root config. A null selects the problem's preset, or else the option's default.
# The plugins fill the config groups of components; `evoarch plugins` lists them with their options.
defaults:
  - _self_
  - problem: preset
  - algorithm: preset
  - study: preset
  - mutation: preset
  - crossover: preset
  - selection: preset
  - initialization: preset
  - surrogate: preset
  - encoding: preset
  - stopping: preset
  - method: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

budget:
  cost: null
  evaluations: null
  generations: null
  steps: null
  seconds: null
  patience: null
  target: null
limits: null
cache: null
history: null
lineage: null
seed: null
repeats: null
workers: null
simulated_workers: null
output: null
plugins: null
ignore_edits: null

# For the report at the end of a sweep.
report:
  baseline: null
  target: null
  axis: null
  at: null
  names: null

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: ${output}
  sweep:
    dir: ${output}
    subdir: .
