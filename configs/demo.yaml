# The full grid in miniature: a small network on synthetic stick figures. It needs no data and no GPU.
extends: full_grid.yaml
output: results/demo

datasets:
  ntu60: null
  synthetic: {format: synthetic}

recipe:
  data: {dataset: synthetic, frames: 12}
  model: {width: 8, norm: batch}  # GroupNorm needs more steps
  train: {epochs: 12, warmup_epochs: 1, lr: 0.2, accumulate: 1, ema_warmup: true}

experiments:
  ema: {grid: {train.ema: [0, 0.5, 0.9, 0.999]}}  # short enough to differ in so few steps
