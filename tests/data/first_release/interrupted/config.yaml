seed: 0
device: auto
distributed:
  coordinator: null
  processes: 1
  rank: 0
logger:
  name: local
  project: geohybrid
  entity: null
  group: null
  offline: false
sweep: null
note: null
cache: cache
out: finished
run: null
compare: null
resume: false
init_from: null
model:
  name: qg
  correct_every: 3
  wall_layer: null
scheme:
  name: fixed_kernel
  _target_: geohybrid.numerics.linear.FixedKernel
closure:
  name: none
grid:
  dx: 64000.0
  dt: 43200.0
physics:
  length: 1024000.0
  deformation_radius: 30000.0
  beta: 1.75e-11
  f0: 9.4e-05
  gravity: 9.81
  depth: 500.0
  rho0: 1000.0
  tau0: 0.02
  wind_tilt: 0.2
  wind_asymmetry: 0.9
  drag: 1.0e-07
  viscosity: 2.0
  length_y: null
  thicknesses: []
  reduced_gravities: []
basin:
  name: square
  path: null
  variable: null
  resolution: null
  walls: free_slip
  wind_path: null
  topography_path: null
data:
  path: null
  variable: null
  split:
  - 0.6
  - 0.2
  - 0.2
  truth:
    dx: 32000.0
    dt: 28800.0
  stored_dx: 64000.0
  spinup_years: 0.0
  coarse_spinup_years: 0.0
  train_years:
  - 0.0
  - 0.02
  validation_years:
  - 0.02
  - 0.03
  test_years:
  - 0.03
  - 0.04
loss:
  spectrum_weight: 0.0
  longest_wavelength: 128000.0
  streamfunction_weight: 0.0
  fit: rollout
train:
  steps: 4
  batch_size: 1
  learning_rate: 0.012
  optimiser: soap
  validate_every: 2
  validation_starts: 1
  keep: best
  rollout_days: 1.0
  horizon_days: 2.0
  tracer_weight: 0.0
  validation_days: 1.0
  freeze_scheme: false
  corners_only: false
eval:
  days: 30.0
  every_days: 1.0
  start_every_days: 30.0
  climate_years: 10.0
  climate_every_days: 10.0
  inspect: true
  wavenumber: 1.5
  refinements:
  - 1.0
  - 1.5
  - 2.0
  task: gyre
  positive: false
tracer:
  start: null
  scheme: null
  positive: false
assimilation:
  window_days: 10
  cycles: 4
  forecast_days: 10
  iterations: 40
  observations: tracks
  start: null
  coverage: 0.05
  map_every_days: 5
  noise: 0.1
  correlation_length: 30000.0
  background_error: null
  inflation: 1.0
  model_error: 0.0
  model_error_map: uniform
  kappa_modes: 0
  check_adjoint: true
precision: float32
