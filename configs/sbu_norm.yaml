# GroupNorm against BatchNorm on the joint stream, each on three held-out thirds of SBU's first training split.
extends: sbu_fold1.yaml
output: results/sbu_norm
evaluate_on: validation

resources: {cpu: 1}

recipe:
  data: {stream: joint}

experiments:
  streams: null
  norm: {grid: {model.norm: [batch, group], train.seed: [0, 1, 2]}}
