# @package _global_
# The weights of learned_weno_tracers.
defaults:
  - override /loss: deformation
init_from: learned_weno
train:
  steps: 600
  batch_size: 1
  learning_rate: 0.006
  validate_every: 150
  validation_starts: 12
