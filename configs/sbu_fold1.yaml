# The first fold of sbu.yaml alone: four trainings and their fusion.
extends: sbu.yaml
output: results/sbu_fold1

experiments:
  streams: {grid: {data.split: null}}
