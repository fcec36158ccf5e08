"""CTR-GCN (Chen et al., 2021), and by its switches TE-STGCN and MA-STGCN (section 3.2 of the paper)."""

import math

import torch
from torch import Tensor, nn

from harness.config import Model
from harness.models import motion
from harness.models.graph import GraphUnit
from harness.models.layers import NormKind, Projection, temporal_mean
from harness.models.temporal import TemporalUnit
from harness.models.topology import MultiRangeAttention, StaticSpatialRelationEncoding
from harness.skeleton import Layout
from harness.task import Task

WIDTHS = (1, 1, 1, 1, 2, 2, 2, 4, 4, 4)
STRIDES = (1, 1, 1, 1, 2, 1, 1, 2, 1, 1)

# CTR-GCN's initial weights suit BatchNorm. With GroupNorm their large first logits flatten the features,
# and a short run never recovers, so the residual branches and the head start small instead.
GROUP_NORM_GAIN, GROUP_NORM_HEAD = 0.1, 0.01


class Block(nn.Module):
    """ReLU(temporal(MJA(graph(x))) + skip(x))."""

    def __init__(self, index: int, inputs: int, settings: Model, layout: Layout) -> None:
        super().__init__()
        outputs, stride, last = settings.width * WIDTHS[index], STRIDES[index], len(WIDTHS) - 1
        norm: NormKind = "group" if settings.norm == "group" else "batch"
        self.drop_path = settings.drop_path * index / last
        self.descriptor = motion.motion_energy if settings.descriptor == "energy" else temporal_mean
        self.mcr_in_block = settings.mcr_mode == "in_block"
        self.graph = GraphUnit(inputs, outputs, layout, norm)
        self.temporal = TemporalUnit(outputs, stride, norm, GROUP_NORM_GAIN if norm == "group" and index else 1)
        self.skip: nn.Module | None = None
        if index > 0:
            self.skip = nn.Identity() if stride == 1 else Projection(inputs, outputs, stride, norm)

        # The switches leave the random stream alone, so an ablation's variants start from one backbone.
        with torch.random.fork_rng(devices=[]):
            self.mja = motion.MotionAwareJointAttention(outputs) if settings.mja else None
            has_use = self.mcr_in_block or index < last  # no graph convolution follows the last block
            self.mcr = motion.MotionCorrelatedGraphRefinement() if settings.mcr and has_use else None
        with torch.random.fork_rng(devices=[]):
            if settings.ssre:
                self.graph.ssre = StaticSpatialRelationEncoding(layout, len(self.graph.adjacency))
            if settings.mra:
                self.graph.mra = MultiRangeAttention(layout, inputs, self.graph.hidden)

    def forward(self, x: Tensor, refinement: Tensor | None, keep: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Takes the previous block's δ S, and returns its own beside the features."""
        features, refinement = self.graph(x, refinement), None
        if self.mja or self.mcr:
            energy = self.descriptor(features)
            features = self.mja(features, energy) if self.mja else features
            refinement = self.mcr(energy) if self.mcr else None
        if refinement is not None and self.mcr_in_block:
            features, refinement = motion.refine_in_block(features, refinement), None
        return self.temporal(features, keep, self.skip(x) if self.skip else None), refinement

    def keep(self, clip_of_body: Tensor, clips: int) -> Tensor | None:
        """DropPath (section 3.5): 0 or 1 / (1 − p) for each body, drawn once for each clip."""
        if not self.training or self.drop_path == 0:
            return None
        kept = torch.rand(clips, device=clip_of_body.device) >= self.drop_path
        return kept[clip_of_body] / (1 - self.drop_path)


class CtrGcn(nn.Module):
    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        widths = [task.channels, *(settings.width * factor for factor in WIDTHS)]
        # Without absent bodies a slot can be empty for a whole batch, so the slots share one input norm.
        self.skip_absent = settings.absent_bodies == "skip" and task.bodies > 1
        slots = 1 if self.skip_absent else task.bodies
        self.input_norm = nn.BatchNorm1d(slots * len(task.layout.joints) * task.channels)
        self.blocks = nn.ModuleList(Block(i, widths[i], settings, task.layout) for i in range(len(WIDTHS)))
        self.absent = nn.Parameter(torch.zeros(widths[-1])) if self.skip_absent else None
        self.head = nn.Linear(widths[-1], len(task.classes))
        spread = GROUP_NORM_HEAD if settings.norm == "group" else math.sqrt(2 / len(task.classes))
        nn.init.normal_(self.head.weight, std=spread)

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        """Clips (N, M, C, T, V) to logits (N, classes).

        `present` lists the slots, of the N × M, that hold a body. Without it, they are the first of each
        clip and those that are not all zero; finding them makes a GPU wait, so batches bring the list.
        An exported graph, whose sizes cannot depend on values, brings a mask (N, M) and computes every slot.
        """
        device = clips.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else clips.dtype
        # Only the features take the lower precision. The small tensors that shape the graph do not.
        with torch.autocast(device, enabled=False):
            count, slots = clips.shape[:2]
            mask = present if present is not None and present.dtype == torch.bool else None
            if not self.skip_absent or mask is not None:
                present = torch.arange(count * slots, device=clips.device)
            elif present is None:
                present = occupied_slots(clips)
            x, refinement = self._normalise(clips, present).to(dtype), None
            clip_of_body = present // slots
            for block in self.blocks:
                assert isinstance(block, Block)
                x, refinement = block(x, refinement, block.keep(clip_of_body, count))
            pooled = temporal_mean(x).mean(dim=1)
            if self.absent is not None and mask is not None:
                pooled = torch.where(mask.view(-1, 1), pooled, self.absent)
            elif self.absent is not None:
                pooled = self.absent.repeat(count * slots, 1).index_copy(0, present, pooled)
            return self.head(pooled.unflatten(0, (count, slots)).mean(dim=1))

    def _normalise(self, clips: Tensor, present: Tensor) -> Tensor:
        """To (B, T, V, C)."""
        x = clips.permute(0, 1, 3, 4, 2)
        if self.skip_absent:
            x = x.flatten(0, 1)[present, None]
        x = x.transpose(1, 2)  # frames are samples; slots, joints and coordinates are the norm's features
        x = self.input_norm(x.reshape(-1, self.input_norm.num_features)).view(x.shape)
        return x.transpose(1, 2).flatten(0, 1).contiguous()


def occupied_slots(clips: Tensor) -> Tensor:
    occupied = clips.flatten(2).any(dim=2)
    occupied[:, 0] = True
    return occupied.flatten().nonzero().squeeze(1)
