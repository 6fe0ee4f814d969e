# @package _global_
hydra:
  mode: MULTIRUN
sweep:
  trials: 20
  space:
    - train.learning_rate=tag(log, interval(0.002, 0.04))
    - train.tracer_weight=interval(0.1, 0.5)
    - train.horizon_days=choice(10, 20)
