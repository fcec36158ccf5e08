"""What planning knows of each network without loading torch: its settings, and how it is best trained."""

from typing import Any, NamedTuple

SWITCHES = ("ssre", "mra", "mja", "mcr")
CTR_GCN_FAMILY = {"ctr_gcn": set(), "te_stgcn": {"ssre", "mra"}, "ma_stgcn": set(SWITCHES)}  # and what is on in each
ADAMW = {"optimizer": "adamw", "lr": 1e-3, "final_lr": 1e-6, "weight_decay": 0.01}
IMAGE_SIDE, HEATMAP_SIDE = 64, 56  # pixels, for clip_cnn and pose_c3d, unless model.image_size says otherwise
HEATMAP_FRAMES = 48  # at most

_GRAPH = ("drop_path", "norm", "absent_bodies", "people", "mja", "mcr", "mcr_mode", "descriptor")


class Kind(NamedTuple):
    settings: tuple[str, ...]  # the keys of `model` that it has, besides `width`
    train: dict[str, Any]  # its defaults for `train`, where they are not the paper's


KINDS = {
    **dict.fromkeys(CTR_GCN_FAMILY, Kind((*_GRAPH, "ssre", "mra"), {})),
    "st_gcn": Kind((*_GRAPH, "partition", "edge_importance"), {"weight_decay": 1e-4}),
    "agcn": Kind(_GRAPH, {"weight_decay": 1e-4}),
    "p_lstm": Kind((), ADAMW | {"lr": 3e-3, "clip_gradients": 5.0}),
    "clip_cnn": Kind(("image_size", "image_network", "pretrained"), ADAMW),
    "pose_c3d": Kind(
        ("drop_path", "norm", "image_size", "heatmaps"), {"lr": 0.05, "weight_decay": 3e-4, "clip_gradients": 40.0}
    ),
}
