# @package _global_
eval:
  task: ladder
