# The models to compare with, on the joint stream of SBU's first fold, each with its own optimiser. clip_cnn needs timm.
extends: sbu_fold1.yaml
output: results/sbu_models

resources: {cpu: 1}

recipe:
  data: {stream: joint}
  model: {image_size: 32}

experiments:
  streams: null
  models: {grid: {model.name: [p_lstm, st_gcn, agcn, clip_cnn, pose_c3d]}}
