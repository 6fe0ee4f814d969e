# @package _global_
basin:
  name: cape
data:
  coarse_spinup_years: 10.0
  spinup_years: 0.4
