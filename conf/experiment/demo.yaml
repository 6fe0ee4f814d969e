# @package _global_
note: >-
  This demo trains briefly on 5 months of truth and tests on 3 more, with a 1-year free run, so
  its scores are rough. `python train.py scheme=learned_weno grid=8km` is the full job.
data:
  train_years: [0.0, 0.4]
  validation_years: [0.4, 0.52]
  test_years: [0.52, 0.8]
train:
  steps: 100
  tracer_weight: 0.0
  validate_every: 50
  validation_starts: 4
eval:
  climate_years: 1.0
  inspect: false
