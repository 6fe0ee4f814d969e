# @package _global_
physics:
  thicknesses: [400.0, 1100.0, 2600.0]
  reduced_gravities: [0.025, 0.0125]
  tau0: 0.008
data:
  coarse_spinup_years: 10.0
  spinup_years: 0.4
