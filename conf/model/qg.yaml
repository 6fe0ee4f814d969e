# @package _global_
defaults:
  - /qg_keys
  - /scheme: learned_weno
  - /closure: none
  - /grid: 8km
  - /physics: gyre
  - /basin: null
  - /loss: rollout_spectrum
  - _self_
