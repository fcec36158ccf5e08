"""The ten blocks that the graph networks share, with MJA, MCR and DropPath in their places (section 3.2)."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from harness import ops
from harness.config import Model
from harness.models import motion
from harness.models.layers import DropPath, InputNorm, NormKind, Projection, Shortcut, feature_dtype, norm_kind
from harness.models.temporal import TemporalUnit
from harness.skeleton import Layout
from harness.task import Task

WIDTHS = (1, 1, 1, 1, 2, 2, 2, 4, 4, 4)
STRIDES = (1, 1, 1, 1, 2, 1, 1, 2, 1, 1)

# CTR-GCN's head starts at sqrt(2 / classes). With few classes the first logits are then so large that they
# flatten the features, and a short run never recovers. GroupNorm needs small residual branches too.
HEAD_SPREAD, GROUP_NORM_GAIN = 0.01, 0.1


class Place(NamedTuple):
    """Of a block in the network."""

    number: int  # from 0
    inputs: int
    outputs: int
    stride: int
    layout: Layout
    norm: NormKind
    gain: float  # that the last norm of its residual branch starts with


def sparing_the_seed() -> AbstractContextManager[None]:
    """Modules that are made inside leave the random stream alone, so an ablation's variants start from one backbone."""
    return torch.random.fork_rng(devices=[])


class Block(nn.Module):
    """ReLU(temporal(MJA(graph(x))) + skip(x))."""

    def __init__(self, place: Place, settings: Model, graph: nn.Module, temporal: nn.Module) -> None:
        super().__init__()
        last = len(WIDTHS) - 1
        self.descriptor = motion.motion_energy if settings.descriptor == "energy" else ops.temporal_mean
        self.mcr_in_block = settings.mcr_mode == "in_block"
        self.graph, self.temporal = graph, temporal
        self.skip: nn.Module | None = Shortcut() if place.number else None
        if place.stride > 1:
            self.skip = Projection(place.inputs, place.outputs, place.stride, place.norm)
        with sparing_the_seed():
            self.mja = motion.MotionAwareJointAttention(place.outputs) if settings.mja else None
        has_use = self.mcr_in_block or place.number < last  # no graph convolution follows the last block
        self.mcr = motion.MotionCorrelatedGraphRefinement() if settings.mcr and has_use else None

    def forward(self, x: Tensor, refinement: Tensor | None, keep: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Takes the previous block's δ S, and returns its own beside the features."""
        features = self.graph(x, refinement)
        skip = self.skip(x) if self.skip else None
        energy = self.descriptor(features) if self.mja or self.mcr else None
        extra = self.mja(energy) if self.mja else None
        refinement = self.mcr(energy) if self.mcr else None
        refines_here = refinement is not None and self.mcr_in_block
        if type(self.temporal) is TemporalUnit and not refines_here:
            return self.temporal(features, keep, skip, extra), refinement  # this unit applies Eq. 4 itself
        if extra is not None:
            features = ops.scale_joints(features, extra)
        if refinement is not None and self.mcr_in_block:
            features = motion.refine_in_block(features, refinement)
            refinement = None
        return self.temporal(features, keep, skip), refinement


class GraphNetwork(nn.Module, ABC):
    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        self.together = settings.people == "together"
        if self.together:
            task = task.model_copy(update={"layout": task.layout.joined(task.bodies), "bodies": 1})
        widths = [task.channels, *(settings.width * factor for factor in WIDTHS)]
        # Without absent bodies a slot can be empty for a whole batch, so the slots share one input norm.
        self.skip_absent = settings.absent_bodies == "skip" and task.bodies > 1
        slots = 1 if self.skip_absent else task.bodies
        self.input_norm = InputNorm(slots * len(task.layout.joints) * task.channels)
        self.blocks, norm = nn.ModuleList(), norm_kind(settings)
        for number, stride in enumerate(STRIDES):
            gain = GROUP_NORM_GAIN if norm == "group" and number else 1
            place = Place(number, widths[number], widths[number + 1], stride, task.layout, norm, gain)
            self.blocks.append(Block(place, settings, *self.units(place, settings)))
        self.drop_path = DropPath(settings.drop_path, len(self.blocks))
        self.absent = nn.Parameter(torch.zeros(widths[-1])) if self.skip_absent else None
        self.head = nn.Linear(widths[-1], len(task.classes))
        nn.init.normal_(self.head.weight, std=HEAD_SPREAD)

    @abstractmethod
    def units(self, place: Place, settings: Model) -> tuple[nn.Module, nn.Module]:
        """A block's graph unit, called with (x, δ S or None), and its temporal unit, called with (x, keep, skip)."""

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        """Clips (N, M, C, T, V) to logits (N, classes).

        `present` lists the slots, of the N × M, that hold a body. Without it, they are the first of each
        clip and those that are not all zero; finding them makes a GPU wait, so batches bring the list.
        An exported graph, whose sizes cannot depend on values, brings a mask (N, M) and computes every slot.
        """
        dtype = feature_dtype(clips)
        if self.together:
            clips = clips.permute(0, 2, 3, 1, 4).flatten(3)[:, None]
        # Only the features take the lower precision. The small tensors that shape the graph do not.
        with torch.autocast(clips.device.type, enabled=False):
            count, slots = clips.shape[:2]
            mask = present if present is not None and present.dtype == torch.bool else None
            if not self.skip_absent or mask is not None:
                present = torch.arange(count * slots, device=clips.device)
            elif present is None:
                present = occupied_slots(clips)
            x, refinement = self._normalise(clips, present).to(dtype), None
            for block, keep in zip(self.blocks, self.drop_path(present // slots, count), strict=True):
                x, refinement = block(x, refinement, keep)
            pooled = ops.temporal_mean(x).mean(dim=1)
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
        return self.input_norm(x.transpose(1, 2)).transpose(1, 2).flatten(0, 1).contiguous()


def occupied_slots(clips: Tensor) -> Tensor:
    occupied = clips.flatten(2).any(dim=2)
    occupied[:, 0] = True
    return occupied.flatten().nonzero().squeeze(1)
