# @package _global_
# The similarity scores of Ross et al. (2023). Add physics=two_layer_jet for the other case.
defaults:
  - override /physics: two_layer_eddy
eval:
  task: pyqg_benchmark
