# @package _global_
# A 16 km model and a 4 km truth, which is eight times cheaper than the default's.
defaults:
  - override /grid: 16km
data:
  truth: {dx: 4000.0, dt: 7200.0}
  stored_dx: 16000.0
  train_years: [0.0, 0.6]
  validation_years: [0.6, 0.8]
  test_years: [0.8, 1.2]
train:
  steps: 60
  tracer_weight: 0.0
  validate_every: 20
eval:
  days: 10.0
  climate_years: 1.0
  refinements: []
  inspect: false
