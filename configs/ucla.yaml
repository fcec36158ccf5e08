# Four streams and their fusion on Northwestern-UCLA: views 1 and 2 train, view 3 tests.
output: results/ucla
note: >-
  The recipe is the winner of configs/ucla_search.yaml, with 32 frames in place of 24 and 150 epochs in place of 30,
  and was fixed before it was tested.

datasets:
  ucla: {format: ucla, source: data/nw-ucla}

resources: {cpu: 1}

recipe:
  data: {dataset: ucla, split: xview, frames: 32, normalise: view}
  augment: {scale: [0.8, 1.2], mirror: 0.5, rotate: 0.725, rotate_x: 0.395, rotate_z: 0.2, crop: 0.968}
  model: {name: ma_stgcn, width: 32, drop_path: 0}
  train:
    epochs: 150
    optimizer: adamw
    lr: 0.00519
    weight_decay: 0.05
    label_smoothing: 0.1
    batch_size: 32
    accumulate: 1
    ema: 0.95

experiments:
  main: {grid: {data.stream: [joint, joint_vel, bone, bone_vel]}, fuse: true}
