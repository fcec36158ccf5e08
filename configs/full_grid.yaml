# The paper's study on NTU RGB+D 60, cross-subject: 22 cells that share 14 trainings.
output: results/full_grid

datasets:
  # A folder of .skeleton files, the publishers' zip, or a folder that holds it. See docs/data.md.
  ntu60: {format: ntu60, source: data/nturgb+d_skeletons}

resources: {cpu: auto, gpu: auto}  # for each trial; a fraction of a GPU is allowed

recipe:
  data: {dataset: ntu60, split: xsub, stream: bone, frames: 150}
  model: {name: ma_stgcn, width: 64, drop_path: 0.1, norm: auto}  # GroupNorm for the joint streams
  train:
    epochs: 90
    warmup_epochs: 5
    lr: 0.1
    batch_size: 16
    accumulate: 2
    ema: 0.999
    ema_warmup: false  # Eq. 9 as printed, which NTU is long enough for
    seed: 0

variants:  # the rows of Table 6
  baseline: {model.name: te_stgcn, model.drop_path: 0, train.ema: 0}
  mja: {model.mcr: false, model.drop_path: 0, train.ema: 0}
  mcr: {model.mja: false, model.drop_path: 0, train.ema: 0}
  mja_mcr: {model.drop_path: 0, train.ema: 0}
  no_ema: {train.ema: 0}
  full: {}

hard_classes: {variant: baseline, seeds: [0, 1, 2], accuracy_below: 0.70, confusion_at_least: 0.05, weight: 1.3}

experiments:
  streams: {grid: {data.stream: [joint, joint_vel, bone, bone_vel]}, fuse: true}
  ablation: {grid: {variant: [baseline, mja, mcr, mja_mcr, no_ema, full]}}
  drop_path: {grid: {variant: [no_ema], model.drop_path: [0, 0.05, 0.1, 0.2, 0.3]}}
  ema: {grid: {train.ema: [0, 0.99, 0.999, 0.9999]}}
