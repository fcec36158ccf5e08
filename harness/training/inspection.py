"""What a finished trial measures of its network, for the report."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from harness import ops
from harness.data.batches import Batches, Rows
from harness.models.motion import MotionAwareJointAttention, MotionCorrelatedGraphRefinement
from harness.models.precision import autocast
from harness.motion_maps import CLIPS_PER_CLASS, Gate, MotionMaps
from harness.task import Task

Watched = tuple[Gate, nn.Module, Callable[[Tensor], Tensor]]


def count_flops(network: nn.Module, task: Task, frames: int, device: torch.device) -> int:
    """Of the matrix products and convolutions for one clip with every person present. A multiply-add is two."""
    clip = torch.ones(1, task.bodies, task.channels, frames, len(task.layout.joints), device=device)
    # The counter does not see into our kernels, nor into a library's fused LSTM.
    unfused = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), torch.backends.cudnn.flags(enabled=False)
    with ops.plain_torch(), unfused[0], unfused[1], FlopCounterMode(display=False) as counter:
        network.eval()(clip)
    return counter.get_total_flops()


def _watched(network: nn.Module) -> dict[str, Watched]:
    """The MJA and the MCR whose gates are furthest from zero, each with its map as a function of the motion energy."""
    found: dict[str, list[Watched]] = defaultdict(list)
    for number, block in enumerate(getattr(network, "blocks", ()), start=1):
        if isinstance(mja := getattr(block, "mja", None), MotionAwareJointAttention):
            found["mja"].append((Gate(number, mja.gamma.item()), mja, mja.weights))
        if isinstance(mcr := getattr(block, "mcr", None), MotionCorrelatedGraphRefinement):
            found["mcr"].append((Gate(number, mcr.delta.item()), mcr, mcr.similarity))
    return {name: max(entries, key=lambda entry: abs(entry[0].value)) for name, entries in found.items()}


@torch.inference_mode()
def map_motion(network: nn.Module, batches: Batches, rows: Rows, dtype: torch.dtype) -> MotionMaps | None:
    """Means over the first person in a few clips of each class. None for a network without MJA and MCR."""
    if not (watched := _watched(network.eval())):
        return None
    chosen = {}
    for label in np.unique(batches.labels[rows]).tolist():
        own = rows[batches.labels[rows] == label]
        chosen[label] = own[:: -(-len(own) // CLIPS_PER_CLASS)]
    energies: dict[nn.Module, Tensor] = {}
    maps = defaultdict(list)
    with ExitStack() as hooks:
        for _, module, _ in watched.values():
            hooks.enter_context(
                module.register_forward_pre_hook(lambda seen, given: energies.update({seen: given[-1]}))
            )
        for clips, _, _ in batches.in_order(np.concatenate(list(chosen.values()))):
            with autocast(clips.device, dtype):
                network(clips, torch.arange(len(clips), device=clips.device) * clips.shape[1])
            for name, (_, module, to_map) in watched.items():
                energy = energies[module]  # of every slot, if the network computes absent bodies
                found = to_map(energy[:: len(energy) // len(clips)])  # over everyone's joints, if they share a graph
                maps[name].append(found[:, *[slice(clips.shape[-1])] * (found.ndim - 1)].cpu())
    by_class = {name: torch.cat(parts).split(list(map(len, chosen.values()))) for name, parts in maps.items()}
    classes = {
        label: {"pose": batches.typical_pose(own)} | {name: by_class[name][at].mean(dim=0).numpy() for name in maps}
        for at, (label, own) in enumerate(chosen.items())
    }
    return MotionMaps({name: gate for name, (gate, _, _) in watched.items()}, classes)
