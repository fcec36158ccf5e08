"""Drives the official CTR-GCN from its checkout: `python -m benchmarks.peer JOB CHECKOUT SETTINGS`.

Its `main.py` runs only on CUDA, so the few lines of the loop are here. The network, the feeder, and the
parsing and cleaning are its own, unchanged. Each job prints its figures as JSON.
"""

import contextlib
import json
import runpy
import statistics
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np

BATCH = 16


def prepare(checkout: Path, source: str, folder: str) -> dict[str, float]:
    """Its two scripts, in the folders that they expect. Its third, which pads and splits, is not counted."""
    np.int = int  # its scripts predate NumPy 1.24
    scripts, work = checkout / "data" / "ntu", Path(folder, "ntu")
    (work / "statistics").mkdir(parents=True)
    (work.parent / "nturgbd_raw").mkdir()
    (work.parent / "nturgbd_raw" / "nturgb+d_skeletons").symlink_to(source)
    names = sorted(path.stem for path in Path(source).glob("*.skeleton"))
    (work / "statistics" / "skes_available_name.txt").write_text("\n".join(names))
    with contextlib.chdir(work), contextlib.redirect_stdout(sys.stderr):
        for script in ("get_raw_skes_data.py", "get_raw_denoised_data.py"):
            runpy.run_path(str(scripts / script), run_name="__main__")
    return {}


def network(checkout: Path, npz: str, frames: int, mode: str, device: str, evaluate: bool) -> dict[str, float]:
    """Time one epoch.

    `shipped` is float32. `tuned` is bf16 where the hardware has it. `compiled` adds torch.compile with CUDA graphs.
    """
    import torch

    sys.path.insert(0, str(checkout))
    sys.modules["matplotlib"] = sys.modules["matplotlib.pyplot"] = MagicMock()  # imported, never used
    np.random.rand = lambda count: np.random.random()  # its crop takes rand(1) for a number, as NumPy 2 does not
    from feeders.feeder_ntu import Feeder
    from model.ctrgcn import Model

    tuned = mode != "shipped"
    in_bf16 = tuned and (device == "cuda" or torch.cpu._is_avx512_bf16_supported())
    torch.backends.cudnn.benchmark = tuned
    model = Model(graph="graph.ntu_rgb_d.Graph").to(device).train(not evaluate)
    optimizer = torch.optim.SGD(
        model.parameters(), 0.01, momentum=0.9, nesterov=True, weight_decay=4e-4, fused=tuned or None
    )
    if mode == "compiled":
        model = torch.compile(model, mode="reduce-overhead")
    settings = {"split": "test", "p_interval": [0.95]} if evaluate else {"p_interval": [0.5, 1], "random_rot": True}
    feeder = Feeder(npz, window_size=frames, bone=True, **settings)
    workers = 12 if device == "cuda" else 0  # on a CPU they would only take cores from the network
    loader = torch.utils.data.DataLoader(
        feeder,
        BATCH,
        shuffle=not evaluate,
        num_workers=workers,
        persistent_workers=bool(workers),
        pin_memory=tuned and bool(workers),
    )

    def step(clips: Any, labels: Any) -> float:
        with torch.set_grad_enabled(not evaluate), torch.autocast(device, torch.bfloat16, enabled=in_bf16):
            loss = torch.nn.functional.cross_entropy(model(clips.float().to(device)), labels.to(device))
        if not evaluate:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    warm_up = next(iter(loader))[:2]
    for _ in range(5 if device == "cuda" else 1):
        step(*warm_up)
    started = time.perf_counter()
    for clips, labels, _ in loader:
        step(clips, labels)
    figures = {"clips/s": len(feeder) / (time.perf_counter() - started)}
    if evaluate:
        times = []
        for clips, labels, _ in torch.utils.data.DataLoader(torch.utils.data.Subset(feeder, range(0, len(feeder), 2))):
            started = time.perf_counter()
            step(clips, labels)
            times.append(time.perf_counter() - started)
        figures["single clips/s"] = 1 / statistics.mean(times[2:])
    return figures


if __name__ == "__main__":
    job = {"prepare": prepare, "network": network}[sys.argv[1]]
    print(json.dumps(job(Path(sys.argv[2]), **json.loads(sys.argv[3]))))
