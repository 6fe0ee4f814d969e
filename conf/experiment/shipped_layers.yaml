# @package _global_
# The weights of learned_weno_layers.
defaults:
  - override /physics: two_layer_eddy
  - override /loss: rollout
init_from: learned_weno
train:
  regimes_only: true
  steps: 1500
  batch_size: 1
  learning_rate: 0.012
  rollout_days: 10.0
  horizon_days: 20.0
  tracer_weight: 0.0
  validation_days: 30.0
  validate_every: 250
  validation_starts: 6
