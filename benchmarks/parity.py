"""Whether a device, with some speed-ups, takes the same optimiser steps as the CPU."""

import json
import sys
from collections.abc import Collection
from pathlib import Path

import torch

from harness import ops
from harness.config import GpuSpeedup, Recipe
from harness.data.batches import Batches
from harness.data.cache import Decoded
from harness.data.store import Store
from harness.training.learner import Learner, compile_kernels

TOLERANCE = 0.06  # the kernels and plain torch differ by 0.015 on one CPU, as a few ReLUs flip
LR = 1e-5  # small, or rounding errors would grow from step to step


def disagreement(store: Store, device: torch.device, speedups: Collection[GpuSpeedup]) -> float:
    """The distance between the two trained averages, as a share of how far the CPU's has moved.

    In float32 and without DropPath, whose random numbers differ by device. Every shape recurs, so graphs replay.
    """
    torch.backends.cudnn.allow_tf32 = False
    recipe = Recipe.model_validate(
        {
            "data": {"dataset": "any", "split": "xsub", "frames": 16},
            "model": {"width": 16, "drop_path": 0},
            "train": {"precision": "fp32"},
        }
    )

    def weights(learner: Learner) -> torch.Tensor:
        return torch.nn.utils.parameters_to_vector(learner.averages.networks[0.5].parameters()).detach().cpu()

    def trained(device: torch.device, speedups: Collection[GpuSpeedup]) -> tuple[torch.Tensor, torch.Tensor]:
        batches = Batches(
            Decoded(store.folder, store.manifest.fingerprint), recipe, device, resident="resident_data" in speedups
        )
        if "kernels" in speedups:
            compile_kernels(recipe, batches.task, [batches.load(store.rows("xsub", "train")[:16])])
        learner = Learner(recipe, batches.task, [0.5], device, speedups)
        initial = weights(learner)
        for step, group in enumerate(2 * list(batches.groups(store.rows("xsub", "train")[:64], None, epoch=1))):
            learner.step(group, step, lr=LR * (1 + step))
        return initial, weights(learner)

    with ops.plain_torch():
        initial, expected = trained(torch.device("cpu"), ())
    _, found = trained(device, speedups)
    return ((found - expected).norm() / (expected - initial).norm()).item()


if __name__ == "__main__":
    print(json.dumps(disagreement(Store(Path(sys.argv[1])), torch.device(sys.argv[2]), json.loads(sys.argv[3]))))
