# Four streams and their fusion on the first fold of SBU Kinect Interaction.
# The paper's recipe, with a narrower network, fewer frames and fewer epochs for this small dataset.
output: results/sbu_fold1

datasets:
  sbu: {format: sbu, source: data/sbu}

recipe:
  data: {dataset: sbu, split: fold1, frames: 16}
  model: {name: ma_stgcn, width: 32}
  train: {epochs: 50}

experiments:
  streams: {grid: {data.stream: [joint, joint_vel, bone, bone_vel]}, fuse: true}
