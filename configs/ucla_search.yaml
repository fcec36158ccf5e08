# The search that chose the recipe of ucla.yaml, on subjects held out of the two training views.
# It reads no test clip.
output: results/ucla_search
evaluate_on: validation

datasets:
  ucla: {format: ucla, source: data/nw-ucla}

resources: {cpu: 1}

recipe:
  data: {dataset: ucla, split: xview, stream: joint, frames: 24}
  augment: {scale: [0.8, 1.2]}
  model: {name: ma_stgcn, width: 32, drop_path: 0}
  train: {epochs: 30, optimizer: adamw, weight_decay: 0.05, label_smoothing: 0.1, batch_size: 32, accumulate: 1, ema: 0.95}

experiments:
  tuned:
    search:
      ranges:
        data.normalise: [none, view]
        augment.mirror: [0, 0.5]
        augment.rotate: {low: 0.5, high: 1.2}  # never small: the test view is new, which held-out subjects cannot show
        augment.rotate_x: {low: 0.3, high: 0.6}
        augment.rotate_z: [0, 0.2]
        augment.crop: {low: 0.7, high: 1}
        train.lr: {low: 0.002, high: 0.008, log: true}
      samples: 12
      grace: 0.5
