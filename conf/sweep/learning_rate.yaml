# @package _global_
# Wide enough for either model.
hydra:
  mode: MULTIRUN
sweep:
  trials: 10
  space:
    - train.learning_rate=tag(log, interval(0.00001, 0.03))
