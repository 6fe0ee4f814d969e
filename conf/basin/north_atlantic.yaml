# @package _global_
defaults:
  - override /grid: 40km
basin:
  name: north_atlantic
  resolution: 40000.0
physics:
  length: 4480000.0
  length_y: 3520000.0
  deformation_radius: 50000.0
  beta: 1.8e-11
  f0: 9.0e-5
  depth: 600.0
  tau0: 0.06
  wind_tilt: 0.1
  viscosity: 20.0
data:
  truth: {dx: 10000.0, dt: 5400.0}
  stored_dx: 40000.0
  coarse_spinup_years: 20.0
  spinup_years: 1.0
