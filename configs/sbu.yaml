# Four streams and their fusion on the five folds of SBU Kinect Interaction: 20 trainings.
# The paper's recipe, with a narrower network, fewer frames and fewer epochs for this small dataset.
output: results/sbu

datasets:
  sbu: {format: sbu, source: data/sbu}

recipe:
  data: {dataset: sbu, split: fold1, frames: 16}
  model: {name: ma_stgcn, width: 32, norm: batch}  # GroupNorm needs more steps than this data gives
  train: {epochs: 50}

experiments:
  streams:
    grid:
      data.split: [fold1, fold2, fold3, fold4, fold5]
      data.stream: [joint, joint_vel, bone, bone_vel]
    fuse: true
