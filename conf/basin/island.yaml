# @package _global_
basin:
  name: island
data:
  coarse_spinup_years: 10.0
  spinup_years: 0.4
