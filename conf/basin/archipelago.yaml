# @package _global_
basin:
  name: archipelago
data:
  coarse_spinup_years: 4.0
  spinup_years: 0.2
