# @package _global_
# pyqg's jet case (Ross et al. 2023). The reduced gravity gives a deformation radius of 15 km.
defaults:
  - override /grid: pyqg_64
basin:
  name: periodic
physics:
  length: 1000000.0
  f0: 1.0e-4
  beta: 1.0e-11
  drag: 7.0e-8
  thicknesses: [500.0, 5000.0]
  reduced_gravities: [0.00495]
  rigid_lid: true
  background_velocities: [0.025, 0.0]
  tau0: 0.0
  viscosity: 0.0
data:
  truth: {dx: 3906.25, dt: 3600.0}
  stored_dx: 15625.0
  coarse_spinup_years: 8.0
  spinup_years: 2.0
