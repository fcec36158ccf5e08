"""The official CTR-GCN's preprocessing at test time, which its checkpoints depend on. It knows no missing joints."""

import torch
from torch import Tensor

from harness.config import Preprocessing
from harness.features.steps import resample

CENTRE = 1  # the middle of the spine, in both NTU and NW-UCLA


def sampled(raw: Tensor, lengths: Tensor, ticks: Tensor, kind: Preprocessing) -> Tensor:
    """Centred clips (N, M, T, V, C), at `ticks` of their T."""
    frames, lengths = ticks.shape[1], lengths[:, None]
    present = ~raw[..., :1].isnan().all(dim=3, keepdim=True)
    x = torch.where(raw.isnan(), 0, raw)
    first = present[:, 0, :, 0, 0].int().argmax(dim=1)
    x = x - x[torch.arange(raw.shape[0], device=raw.device), 0, first, CENTRE][:, None, None, None]
    if kind == "ctrgcn_ucla":  # each axis rescaled to −1…1, and whole frames picked evenly
        low = torch.where(present, x, torch.inf).amin(dim=(1, 2, 3), keepdim=True)
        high = torch.where(present, x, -torch.inf).amax(dim=(1, 2, 3), keepdim=True)
        return resample(2 * (x - low) / (high - low) - 1, (ticks * (lengths - 1) // (frames - 1)).float())
    x = torch.where(present, x, 0)
    if kind == "ctrgcn_ntu120":  # a lone actor fills both slots
        x = torch.where(present.any(dim=2, keepdim=True), x, x[:, :1])
    # The central 95%, resized as an image is, with `align_corners=False`.
    margin = lengths // 40
    kept = lengths - 2 * margin
    positions = ((ticks + 0.5) * kept / frames - 0.5).clamp(min=0).minimum(kept - 1)
    return resample(x, margin + positions)
