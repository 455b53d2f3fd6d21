defaults:
  - optimizer: adam
  - _self_
  - override hydra/sweeper: evoarch

width: 32
epochs: 10

hydra:
  sweeper:
    n_trials: 15
    params:
      optimizer: choice(adam, sgd)
      optimizer.lr: tag(log, interval(1e-4, 1))
      width: range(8, 129, 8)
