"""A model as one ONNX file, from raw coordinates to fused probabilities."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from harness.errors import HarnessError
from harness.files import Location, atomic, require_replaceable
from harness.inference.recogniser import Recogniser
from harness.readers.base import Points

VERSION = 1
TOLERANCE = 1e-3  # of a probability


class Whole(nn.Module):
    def __init__(self, model: Recogniser) -> None:
        super().__init__()
        self.networks = nn.ModuleList(member.network for member in model.models)
        self.features, self.weights, self.planar = model.features, model.weights, model.task.planar

    def forward(self, points: Tensor) -> Tensor:
        """(N, M, T, V, C), in which NaN marks missing joints, absent people and padding, to (N, classes)."""
        missing = points.sum(dim=-1, keepdim=True).isnan()
        if self.planar:
            missing = missing | (points[..., 2:] <= 0)
        points, seen = torch.where(missing, torch.nan, points), (~missing).any(dim=3, keepdim=True)
        # As in a store, empty frames and absent people go to the end.
        frames, people = seen.any(dim=1, keepdim=True), seen.any(dim=2, keepdim=True)
        points = _first(_first(points, frames, dim=2), people, dim=1)
        lengths, counts = (there.flatten(1).sum(dim=1).clamp(min=1) for there in (frames, people))
        present = torch.arange(points.shape[1]) < counts[:, None]
        scores = (
            weight * network(features(points, lengths), present).softmax(dim=1)
            for network, features, weight in zip(self.networks, self.features, self.weights, strict=True)
        )
        return sum(scores, torch.zeros(()))


def _first(points: Tensor, there: Tensor, dim: int) -> Tensor:
    shape = [-1 if axis == dim else 1 for axis in range(points.ndim)]
    places = torch.arange(points.shape[dim]).view(shape) + torch.where(there, 0, points.shape[dim])
    return points.gather(dim, places.argsort(dim=dim).expand_as(points))


def export(model: Recogniser, path: Location) -> float:
    """`model` must be on the CPU, in float32. The file appears only if onnxruntime agrees with torch.

    Returns the largest difference in a probability.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise HarnessError("Export needs the ONNX libraries: pip install onnx onnxruntime onnxscript")
    import onnxscript.optimizer

    require_replaceable(path, "an ONNX file from harness export", _is_export)
    for chatty in ("onnxscript", "onnx_ir", "torch.onnx"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    example = torch.from_numpy(_probes(model, clips=3, frames=7))
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _naming_what_cannot_be_exported():
        program = torch.onnx.export(
            Whole(model).eval(),
            (example,),
            input_names=["points"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "clips", 2: "frames"},),
            optimize=False,  # its pattern matching is slow, and onnxruntime does the same as it loads
            verbose=False,
        )
    assert program is not None
    onnxscript.optimizer.fold_constants(program.model)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    proto, task = program.model_proto, model.task
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    facts = {"harness.version": VERSION, "classes": task.classes, "joints": list(task.layout.joints)}
    for key, value in (facts | {"channels": ["x", "y", "score" if task.planar else "z"]}).items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    with atomic(path) as partial:
        partial.write_bytes(proto.SerializeToString())
        if not (difference := _difference(model, partial)) <= TOLERANCE:
            raise HarnessError(f"onnxruntime differs from torch, so {path} was not written.")
    return difference


def _is_export(path: Location) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return any(entry.key == "harness.version" for entry in proto.metadata_props)


@contextlib.contextmanager
def _naming_what_cannot_be_exported() -> Iterator[None]:
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise HarnessError(f"torch cannot export this network for any batch size: {cause}") from error


def _difference(model: Recogniser, path: Path) -> float:
    """On other sizes than the one that was traced."""
    import onnxruntime

    session, differences = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), []
    for clips, frames in ((1, 1), (5, 40)):
        points = _probes(model, clips, frames)
        [found] = session.run(None, {"points": points})
        expected = [scores for _, scores in model.scored((None, model.clip(clip, "a probe")) for clip in points)]
        # A confident model hides a wrong graph in probabilities of 0 and 1, though not in their logarithms.
        ours, theirs = (np.log(np.clip(scores, 1e-30, 1)) for scores in (found, expected))
        differences.append(
            np.abs(found - expected).max() if np.allclose(ours, theirs, rtol=0.02, atol=0.02) else np.inf
        )
    return float(np.max(differences))


def _probes(model: Recogniser, clips: int, frames: int) -> Points:
    """Drifting poses of the usual size. Some have missing joints, empty frames or absent people."""
    task, random = model.task, np.random.default_rng(frames)
    shape = (clips, task.bodies, frames, len(task.layout.joints), 3)
    points = random.uniform(0, 0.7, (*shape[:2], 1, *shape[3:])) + random.normal(0, 0.01, shape).cumsum(axis=2)
    points *= task.span or 1
    if task.planar:
        points[..., 2] = random.uniform(0.1, 1, shape[:-1])
    points[1::2][random.random(shape[:-1])[1::2] < 0.1] = np.nan
    points[1::2, 1:] = points[2::3, :, : frames // 3] = points[4::5, : task.bodies - 1] = np.nan
    return points.astype(np.float32)
