# A search for a recipe on Northwestern-UCLA, scored on subjects held out of the training views.
# The winner is then trained on all four streams, tested once and fused.
extends: ucla.yaml
output: results/search

experiments:
  streams: null
  tuned:
    search:  # its candidates use the first stream below
      ranges:
        train.lr: {low: 0.02, high: 0.3, log: true}
        train.weight_decay: {low: 1e-4, high: 3e-3, log: true}
        model.drop_path: {low: 0, high: 0.3}
        augment.rotate: {low: 0.15, high: 1.2}
        augment.scale: [[0.9, 1.1], [0.8, 1.2]]
      samples: 16
      algorithm: random  # or optuna
      grace: 0.25  # ASHA first compares the candidates after a quarter of their epochs,
      reduction: 2  # and each time lets the better half go on
    grid: {data.stream: [joint, joint_vel, bone, bone_vel]}
    fuse: true
