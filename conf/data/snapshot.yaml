# @package _global_
data:
  source: snapshot
train:
  steps: 20
  validate_every: 10
  rollout_hours: 0
