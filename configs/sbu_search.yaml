# The search that chose the recipe of sbu.yaml, on pairs of actors held out of the first fold's training clips.
# It reads no test clip of that fold.
output: results/sbu_search
evaluate_on: validation

datasets:
  sbu: {format: sbu, source: data/sbu}

resources: {cpu: 1}

recipe:
  data: {dataset: sbu, split: fold1, stream: bone, frames: 16}
  model: {name: ma_stgcn, width: 32, people: together}
  train: {epochs: 50, optimizer: adamw, weight_decay: 0.05, label_smoothing: 0.1, accumulate: 1, ema: 0.95}

experiments:
  tuned:
    search:
      ranges:
        data.normalise: [none, view]
        augment.swap: [0, 0.5]
        augment.mirror: [0, 0.5]
        augment.rotate: {low: 0.1, high: 0.5}
        augment.crop: {low: 0.7, high: 1}
        model.drop_path: [0, 0.1]
        train.lr: {low: 0.001, high: 0.008, log: true}
      samples: 14
      grace: 0.5
