"""Builds the ONNX graph of a model, from raw coordinates to fused probabilities.

Tracing a network is slow, and the streams of a fusion usually share one architecture. So the preprocessing and each
architecture are traced once, and every stream gets a copy of its architecture's graph with its own weights.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnxscript.optimizer
import torch
import torch.fx.config
from onnx import helper, numpy_helper
from onnxscript import ir
from torch import Tensor, nn

from harness.errors import HarnessError
from harness.inference.checks import Fault
from harness.inference.recogniser import Recogniser
from harness.models.saved import SavedModel


class Preprocessing(nn.Module):
    """Everything that comes before the networks."""

    def __init__(self, model: Recogniser) -> None:
        super().__init__()
        self.features = model.features
        self.checks = model.checks
        self.planar = model.task.planar

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        """Take (N, M, T, V, C), in which NaN marks missing joints, absent people and padding.

        Returns which clips are valid (N, 1), which people are present (N, M), and then each network's input.
        """
        missing = points.sum(dim=-1, keepdim=True).isnan()
        if self.planar:
            missing = missing | (points[..., 2:] <= 0)
        points = torch.where(missing, torch.nan, points)
        valid = self.checks.faults(points) == int(Fault.NONE)

        # As in a store, empty frames and absent people go to the end.
        seen = (~missing).any(dim=3, keepdim=True)
        frames = seen.any(dim=1, keepdim=True)
        people = seen.any(dim=2, keepdim=True)
        points = _move_to_front(points, frames, dim=2)
        points = _move_to_front(points, people, dim=1)
        lengths = frames.flatten(1).sum(dim=1).clamp(min=1)
        counts = people.flatten(1).sum(dim=1).clamp(min=1)
        present = torch.arange(points.shape[1]) < counts[:, None]

        inputs = [features(points, lengths) for features in self.features]
        return valid[:, None], present, *inputs


def _move_to_front(points: Tensor, chosen: Tensor, dim: int) -> Tensor:
    """Reorder one axis so that the chosen entries come first, in their order."""
    shape = [-1 if axis == dim else 1 for axis in range(points.ndim)]
    places = torch.arange(points.shape[dim]).view(shape) + torch.where(chosen, 0, points.shape[dim])
    return points.gather(dim, places.argsort(dim=dim).expand_as(points))


def build_graph(model: Recogniser, example: Tensor) -> onnx.ModelProto:
    """Trace a model on an example batch of at least two clips and two frames."""
    for chatty in ("onnxscript", "onnx_ir", "torch.onnx"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    preprocessing = Preprocessing(model).eval()
    streams = [f"stream{number}/" for number in range(len(model.models))]
    whole = _trace(
        preprocessing,
        {"points": example},
        outputs=["valid", "present", *(f"{stream}clips" for stream in streams)],
        dynamic=[{0: "clips", 2: "frames"}],
    )
    _, present, *inputs = preprocessing(example)

    traced: dict[str, onnx.ModelProto] = {}
    for stream, member, clips in zip(streams, model.models, inputs, strict=True):
        architecture = _architecture(member, clips)
        if architecture not in traced:
            traced[architecture] = _trace(
                member.network.eval(),
                {"clips": clips, "present": present},
                outputs=["logits"],
                dynamic=[{0: "clips"}, {0: "clips"}],
            )
        _add_network(whole, traced[architecture], member.network, stream)
    _add_fusion(whole.graph, streams, model.weights, len(model.classes))
    return whole


def _architecture(member: SavedModel, clips: Tensor) -> str:
    """Return a key that is the same for two networks if they differ only in their weights."""
    settings = member.recipe.model.model_dump(exclude={"init"})
    return repr([settings, member.task.layout_after(member.recipe), clips.shape])


def _trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], dynamic: list[dict[int, str]]
) -> onnx.ModelProto:
    """Export a module to a graph in which each weight keeps its name, so that it can be replaced."""
    try:
        with warnings.catch_warnings(action="ignore"), _without_stack_traces(), torch.no_grad():
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=tuple(dynamic),
                optimize=False,  # its pattern matching is slow, and onnxruntime does the same as it loads
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise HarnessError(f"torch cannot export this network for any batch size: {cause}") from error
    assert program is not None
    _simplify(program.model, list(module.state_dict()))
    proto: onnx.ModelProto = program.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")
    return proto


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """Record no stack trace for each operator. They are slow, and would put this machine's paths in the file."""
    before = torch.fx.config.do_not_emit_stack_traces
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = before


def _simplify(model: ir.Model, weight_names: Sequence[str]) -> None:
    """Fold the constants. Meanwhile the weights count as inputs, which keeps them from being folded too."""
    graph = model.graph
    weights = [graph.initializers[name] for name in weight_names if name in graph.initializers]
    onnxscript.optimizer.inline(model)
    graph.inputs.extend(weights)
    onnxscript.optimizer.fold_constants(model)
    for weight in weights:
        graph.inputs.remove(weight)
    onnxscript.optimizer.remove_unused_nodes(model)


def _add_network(whole: onnx.ModelProto, traced: onnx.ModelProto, network: nn.Module, prefix: str) -> None:
    """Add a copy of a traced graph with the weights of `network`, from `<prefix>clips` to `<prefix>logits`."""
    copy = onnx.compose.add_prefix(traced, prefix).graph
    weights = network.state_dict()
    for initializer in copy.initializer:
        name = initializer.name.removeprefix(prefix)
        if name in weights:
            initializer.CopyFrom(numpy_helper.from_array(weights[name].numpy(), initializer.name))

    whole.graph.node.append(helper.make_node("Identity", ["present"], [f"{prefix}present"]))
    whole.graph.node.extend(copy.node)
    whole.graph.initializer.extend(copy.initializer)
    whole.graph.value_info.extend(copy.value_info)


def _add_fusion(graph: onnx.GraphProto, streams: Sequence[str], weights: Sequence[float], classes: int) -> None:
    """Make the graph's one output the weighted sum of the streams' probabilities, and NaN for an invalid clip."""
    for stream, weight in zip(streams, weights, strict=True):
        graph.initializer.append(numpy_helper.from_array(np.array(weight, np.float32), f"{stream}fusion_weight"))
        graph.node.append(helper.make_node("Softmax", [f"{stream}logits"], [f"{stream}scores"], axis=1))
        graph.node.append(helper.make_node("Mul", [f"{stream}scores", f"{stream}fusion_weight"], [f"{stream}share"]))
    graph.node.append(helper.make_node("Sum", [f"{stream}share" for stream in streams], ["fused"]))

    graph.initializer.append(numpy_helper.from_array(np.array(np.nan, np.float32), "not_a_number"))
    graph.node.append(helper.make_node("Where", ["valid", "fused", "not_a_number"], ["probabilities"]))
    graph.ClearField("output")
    graph.output.append(helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["clips", classes]))
