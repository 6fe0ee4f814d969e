# @package _global_
data:
  source: teacher
  every_hours: 1
train:
  steps: 40
  learning_rate: 0.0001
  validate_every: 20
  rollout_hours: 1
eval:
  hours: 3
