# GroupNorm against BatchNorm on the joint stream, each on three held-out thirds of NW-UCLA's training subjects.
output: results/ucla_norm
evaluate_on: validation

datasets:
  ucla: {format: ucla, source: data/nw-ucla}

resources: {cpu: 1}

recipe:  # that of ucla_grid.yaml
  data: {dataset: ucla, split: xview, stream: joint, frames: 16}
  augment: {rotate: 1.0, rotate_x: 0.5}
  model: {name: ma_stgcn, width: 32}
  train: {epochs: 25, batch_size: 32, accumulate: 1, ema: 0.99}

experiments:
  norm: {grid: {model.norm: [batch, group], train.seed: [0, 1, 2]}}
