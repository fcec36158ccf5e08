# The paper's whole programme: Tables 1 to 9, on NTU RGB+D 60 and 120, SBU and PKU-MMD. See docs/data.md for the data.
# To run the part that you have data for: python -m harness.launch configs/paper.yaml only=sbu
extends: full_grid.yaml
output: results/paper

datasets:
  ntu120: {format: ntu120, source: data/nturgb+d120_skeletons}  # both of the publishers' zips
  sbu: {format: sbu, source: data/sbu}
  pku: {format: pku-mmd, source: data/pku-mmd}

recipe:
  train: {lr: null}  # each model brings its own; that of the graph networks is the paper's

variants:
  # Two ablations that the paper's tables lack.
  regularised: {model.name: te_stgcn}  # the baseline with DropPath and EMA alone
  mean_pooling: {model.descriptor: mean}  # section 5.1: the temporal mean in place of motion energy
  # The models to compare with, trained as the baseline is: without DropPath and EMA.
  p_lstm: {model.name: p_lstm, train.ema: 0}
  clip_cnn: {model.name: clip_cnn, train.ema: 0}  # needs timm; add model.pretrained: true for ImageNet's weights
  pose_c3d: {model.name: pose_c3d, model.drop_path: 0, train.ema: 0}
  st_gcn: {model.name: st_gcn, model.drop_path: 0, train.ema: 0}
  agcn: {model.name: agcn, model.drop_path: 0, train.ema: 0}
  ctr_gcn: {model.name: ctr_gcn, model.drop_path: 0, train.ema: 0}

# Section 4.1: one fixed list for every NTU benchmark, and uniform sampling elsewhere.
hard_classes: {classes: paper, datasets: [ntu60, ntu120]}

experiments:
  models:  # Table 1
    grid:
      data.dataset: [ntu60, ntu120]
      variant: [p_lstm, clip_cnn, pose_c3d, st_gcn, agcn, ctr_gcn, baseline, full]
  sbu:  # Table 2
    grid:
      data.dataset: sbu
      data.split: [fold1, fold2, fold3, fold4, fold5]
      variant: [st_gcn, ctr_gcn, baseline, full]
      train.ema_warmup: true  # its 630 steps are too few for Eq. 9 as printed
  pku:
    grid: {data.dataset: pku, variant: [st_gcn, ctr_gcn, baseline, full]}
  streams:  # Table 3
    grid: {data.dataset: [ntu60, ntu120]}
  cross_view:  # Table 4
    grid: {data.split: xview, variant: [baseline, full]}
  cross_setup:
    grid: {data.dataset: ntu120, data.split: xset, variant: [baseline, full]}
  ablation:  # Table 6; Tables 7 and 8 are inherited
    grid: {variant: [baseline, mja, mcr, mja_mcr, no_ema, full, regularised, mean_pooling]}
