# Four streams and their fusion on Northwestern-UCLA: views 1 and 2 train, view 3 tests.
# The paper's recipe, with a narrower network, fewer frames and fewer epochs for this small dataset.
output: results/ucla

datasets:
  ucla: {format: ucla, source: data/nw-ucla}

recipe:
  data: {dataset: ucla, split: xview, frames: 32}
  model: {name: ma_stgcn, width: 32, norm: batch}  # GroupNorm needs more steps than this data gives
  train: {epochs: 60}

experiments:
  streams: {grid: {data.stream: [joint, joint_vel, bone, bone_vel]}, fuse: true}
