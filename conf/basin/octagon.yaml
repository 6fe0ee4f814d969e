# @package _global_
basin:
  name: octagon
data:
  coarse_spinup_years: 10.0
  spinup_years: 0.4
