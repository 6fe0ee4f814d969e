# @package _global_
eval:
  task: 4dvar
