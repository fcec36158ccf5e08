"""The figures that the MA-STGCN paper reports, by format and split. None of them is a measurement of ours."""

from collections.abc import Sequence

from harness.report.groups import Group
from harness.study.spec import PAPER_HARD_CLASSES

NTU60, NTU120, SBU, PKU = ("ntu60", "xsub"), ("ntu120", "xsub"), ("sbu", "folds"), ("pku-mmd", "xsub")

# Tables 1, 2 and 4, for the bone stream. The names in capitals are models that the harness does not have.
MODELS: dict[tuple[str, str], dict[str, float]] = {
    NTU60: {
        "st_gcn": 81.5, "USDRL": 87.0, "ctr_gcn": 88.6, "AGMS-GCN": 90.6, "GRU-INC": 90.1, "MSA-HR-GCN": 93.5,
        "Hyper-GCN": 93.7, "te_stgcn": 92.3, "ma_stgcn": 94.2,
    },
    NTU120: {
        "st_gcn": 77.7, "USDRL": 79.5, "ctr_gcn": 84.9, "AGMS-GCN": 87.8, "GRU-INC": 87.3, "MSA-HR-GCN": 90.6,
        "Hyper-GCN": 90.5, "te_stgcn": 88.3, "ma_stgcn": 91.3,
    },
    SBU: {"st_gcn": 90.4, "USDRL": 91.2, "ctr_gcn": 93.1, "Hyper-GCN": 93.1, "te_stgcn": 93.5, "ma_stgcn": 94.9},
    PKU: {"st_gcn": 83.3, "USDRL": 75.7, "ctr_gcn": 87.4, "Hyper-GCN": 87.6, "te_stgcn": 88.0, "ma_stgcn": 89.3},
    ("ntu60", "xview"): {"te_stgcn": 96.3, "ma_stgcn": 96.0},
    ("ntu120", "xset"): {"te_stgcn": 89.9, "ma_stgcn": 92.7},
}  # fmt: skip

# Table 3
STREAMS = {
    NTU60: {"joint": 92.5, "joint_vel": 90.3, "bone_vel": 91.4},
    NTU120: {"joint": 89.6, "joint_vel": 87.2, "bone_vel": 88.4},
}

# Tables 6 to 8, on NTU60: top-1 and the mean of its ten hard classes, by MJA, MCR, p_max and α.
BASELINE, FULL = (False, False, 0, 0), (True, True, 0.1, 0.999)
ABLATIONS: dict[tuple[object, ...], tuple[float, float]] = {
    BASELINE: (92.3, 66.5),
    (True, False, 0, 0): (92.9, 68.7),
    (False, True, 0, 0): (92.8, 68.1),
    (True, True, 0, 0): (93.2, 69.8),
    (True, True, 0.05, 0): (93.7, 70.4),
    (True, True, 0.1, 0): (93.8, 70.9),
    (True, True, 0.2, 0): (93.5, 70.2),
    (True, True, 0.3, 0): (93.1, 69.5),
    (True, True, 0.1, 0.99): (94.0, 71.4),
    FULL: (94.2, 72.1),
    (True, True, 0.1, 0.9999): (94.1, 71.8),
}

# Table 5: the baseline's and the full model's accuracy, by class index.
IMPROVED = {
    43: (60.1, 85.1), 28: (63.7, 79.3), 35: (82.2, 93.8), 29: (63.3, 74.6), 9: (65.3, 73.3), 11: (50.8, 57.7),
    21: (84.8, 91.3), 20: (90.6, 96.0), 48: (86.2, 91.7),
}  # fmt: skip

# Table 9: the share of the true class, by true and predicted class.
CONFUSED = {(11, 29): 23.2, (30, 31): 17.8, (9, 33): 17.0, (11, 10): 14.9, (10, 28): 14.5}


def place(group: Group) -> tuple[str, str]:
    """Where the paper's figures are looked up. Held-out clips are not comparable with any of them."""
    return group.facts.format, group.arena.split if group.tested else "validation"


def for_model(group: Group) -> tuple[float | None, None]:
    return MODELS.get(place(group), {}).get(group.network) if group.stream == "bone" else None, None


def absent(groups: Sequence[Group]) -> dict[str, float]:
    """The paper's models on this benchmark that none of the groups stands for."""
    known = {group.network for group in groups if group.stream == "bone"}
    return {name: top1 for name, top1 in MODELS.get(place(groups[0]), {}).items() if name not in known}


def for_recipe(group: Group) -> tuple[float | None, float | None]:
    """Top-1 and the hard-class mean, where the paper has a row with the same modules, DropPath and EMA."""
    model = group.recipe.model
    row = (model.mja, model.mcr, model.drop_path, group.recipe.train.ema)
    if not (group.backbone == "ctr_gcn" and model.ssre and model.mra and model.descriptor == "energy"):
        return None, None
    if group.stream != "bone":
        return STREAMS.get(place(group), {}).get(group.stream) if row == FULL else None, None
    if place(group) == NTU60 and row in ABLATIONS:
        top1, hard = ABLATIONS[row]
        return top1, hard if tuple(entry.name for entry in group.facts.hard or ()) == PAPER_HARD_CLASSES else None
    return for_model(group) if row in (BASELINE, FULL) else (None, None)
