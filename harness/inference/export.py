"""Writes a model as one ONNX file, after checking the file against torch."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import ops
from harness.errors import HarnessError
from harness.files import Location, atomic, require_replaceable
from harness.inference.recogniser import Recogniser
from harness.readers.base import Points
from harness.task import PoseStatistics, Task

VERSION = 2  # in version 1, an invalid clip gets probabilities like any other
TOLERANCE = 1e-3  # of a probability


def export(model: Recogniser, path: Location) -> float:
    """Write the model, and return the largest difference in a probability between onnxruntime and torch.

    `model` must be on the CPU, in float32. The file appears only if the two agree.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise HarnessError("Export needs the ONNX libraries: pip install onnx onnxruntime onnxscript")
    require_replaceable(path, "an ONNX file from harness export", _is_export)
    example = made_up_clips(model.task, clips=3, frames=7)
    with _without_garbage_collection():
        from harness.inference.tracing import build_graph

        proto = build_graph(model, torch.from_numpy(example))
    for key, value in _metadata(model.task).items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    with atomic(path) as partial:
        partial.write_bytes(proto.SerializeToString())
        difference = _difference(model, partial)
        if not difference <= TOLERANCE:
            raise HarnessError(f"onnxruntime differs from torch, so {path} was not written.")
    return difference


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would take a third of the time of tracing."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _is_export(path: Location) -> bool:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return any(entry.key == "harness.version" for entry in proto.metadata_props)


def _metadata(task: Task) -> dict[str, Any]:
    metadata = {
        "harness.version": VERSION,
        "classes": task.classes,
        "joints": list(task.layout.joints),
        "parents": task.layout.parents(),
        "channels": ["x", "y", "score" if task.planar else "z"],
    }
    if task.poses is not None:
        metadata["training_poses"] = task.poses.model_dump()
    return metadata


def _difference(model: Recogniser, path: Path) -> float:
    """Compare the file with torch, on other sizes than those that were traced."""
    import onnxruntime

    points = made_up_clips(model.task, clips=2, frames=40)
    # The second clip starts late and lacks a joint for a while. Of several people, it has only the last.
    points[1, :, :10] = np.nan
    points[1, :, 20:25, -1] = np.nan
    points[1, :-1] = np.nan

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [found] = session.run(None, {"points": points})
    with ops.plain_torch():  # compiling the kernels would take longer than all the rest
        expected = model.probabilities([model.clip(clip) for clip in points])
    # A confident model hides a wrong graph in probabilities of 0 and 1, though not in their logarithms.
    if not np.allclose(_logarithm(found), _logarithm(expected), rtol=0.02, atol=0.02):
        return np.inf
    return float(np.abs(found - expected).max())


def _logarithm(probabilities: Points) -> Points:
    return np.log(np.clip(probabilities, 1e-30, 1))


def made_up_clips(task: Task, clips: int, frames: int) -> Points:
    """Generate swaying poses (clips, people, frames, joints, 3) that pass for the model's training clips."""
    trained = task.poses or _plain_statistics(task)
    random = np.random.default_rng(frames)
    up = np.array(trained.up)
    parents = task.layout.parents()
    children = [joint for joint, parent in enumerate(parents) if joint != parent]

    shape = (clips, task.bodies, frames, len(children), len(up))
    lean = random.normal(0, 0.3, (clips, task.bodies, 1, *shape[3:]))
    sway = random.normal(0, 0.02, shape).cumsum(axis=2)
    directions = np.outer(trained.bone_uprightness, up) + lean + sway
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    bones = directions * np.array(trained.bone_lengths)[:, None]

    points = np.zeros((clips, task.bodies, frames, len(parents), 3), np.float32)
    for joint in task.layout.chain():
        if joint in children:
            bone = bones[:, :, :, children.index(joint)]
            points[:, :, :, joint, : len(up)] = points[:, :, :, parents[joint], : len(up)] + bone
    points += random.uniform(1, 3, (clips, task.bodies, 1, 1, 3)) * max(trained.bone_lengths)
    if trained.scores is not None:
        points[..., 2] = random.uniform(*trained.scores, points.shape[:-1])
    return points


def _plain_statistics(task: Task) -> PoseStatistics:
    """Stand in for the statistics of a model that knows only the span of a pose."""
    bones = len(task.layout.joints) - 1
    return PoseStatistics(
        bone_lengths=((task.span or 1) / 5,) * bones,
        bone_uprightness=(0,) * bones,
        up=(0, 1) if task.planar else (0, 1, 0),
        joints_seen=len(task.layout.joints),
        scores=(0.1, 1) if task.planar else None,
    )
