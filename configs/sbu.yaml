# Four streams and their fusion on the five folds of SBU Kinect Interaction: 20 trainings.
output: results/sbu
note: >-
  The recipe is the winner of configs/sbu_search.yaml, trained for 80 epochs in place of 50, and was fixed before it
  was tested. It is one recipe across the folds, chosen on the training clips of fold 1, which are the test clips of
  folds 2 to 5. Their figures are therefore somewhat optimistic.

datasets:
  sbu: {format: sbu, source: data/sbu}

resources: {cpu: 1}

recipe:
  data: {dataset: sbu, split: fold1, frames: 16, normalise: view}
  augment: {swap: 0.5, rotate: 0.42, crop: 0.712}
  model: {name: ma_stgcn, width: 32, people: together, drop_path: 0}
  train:
    epochs: 80
    optimizer: adamw
    lr: 0.00575
    weight_decay: 0.05
    label_smoothing: 0.1
    accumulate: 1
    ema: 0.95

experiments:
  main:
    grid:
      data.split: [fold1, fold2, fold3, fold4, fold5]
      data.stream: [joint, joint_vel, bone, bone_vel]
    fuse: true
