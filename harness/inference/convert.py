"""The official CTR-GCN's weights, renamed and restacked for our network."""

import torch
from torch import Tensor

from harness.models.ctr_gcn import WIDTHS

NORM = ("weight", "bias", "running_mean", "running_var")
PARTITIONS = range(3)


def from_official(official: dict[str, Tensor]) -> dict[str, Tensor]:
    """A state dict for `ctr_gcn` with `absent_bodies: pad`."""
    state = {f"input_norm.{key}": official[f"data_bn.{key}"] for key in (*NORM, "num_batches_tracked")}
    state |= {f"head.{key}": official[f"fc.{key}"] for key in ("weight", "bias")}
    for index in range(len(WIDTHS)):
        prefix = f"l{index + 1}."
        block = {key.removeprefix(prefix): value for key, value in official.items() if key.startswith(prefix)}
        state |= {f"blocks.{index}.{key}": value for key, value in _block(block).items()}
    return state


def _block(official: dict[str, Tensor]) -> dict[str, Tensor]:
    def stack(layers: list[str], key: str) -> Tensor:
        return torch.stack([official[f"{layer}.{key}"] for layer in layers])

    def graph(conv: int) -> list[str]:
        return [f"gcn1.convs.{k}.conv{conv}" for k in PARTITIONS]

    def branches(*layers: str) -> list[str]:
        return [f"tcn1.branches.{layer}" for layer in layers]

    pointwise = {
        "graph.first_second": graph(1) + graph(2),
        "graph.value": graph(3),
        "graph.skip.project": ["gcn1.down.0"],
        "temporal.reduce": branches("0.0", "1.0", "2.0", "3.0"),
        "skip.project": ["residual.conv"],
    }
    norms = {
        "graph.norm": ["gcn1.bn"],
        "graph.skip.norm": ["gcn1.down.1"],
        "temporal.reduce_norm": branches("0.1", "1.1", "2.1"),
        "temporal.norm": branches("0.3.bn", "1.3.bn", "2.4", "3.1"),
        "skip.norm": ["residual.bn"],
    }
    state = {
        "graph.adjacency": official["gcn1.PA"],
        "graph.alpha": official["gcn1.alpha"].squeeze(),
        "graph.expand": stack(graph(4), "weight").flatten(2).mT,
        "graph.expand_bias": stack(graph(4), "bias")[:, None],
        "temporal.kernels": stack(branches("0.3.conv", "1.3.conv"), "weight").squeeze(-1),
        "temporal.kernel_biases": stack(branches("0.3.conv", "1.3.conv"), "bias"),
    }
    for table, keys in ((pointwise, ("weight", "bias")), (norms, NORM)):
        for ours, layers in table.items():
            if f"{layers[0]}.weight" in official:  # most blocks have no projected skips
                for key in keys:
                    joined = stack(layers, key).flatten(0, 1)
                    state[f"{ours}.{key}"] = joined.flatten(1) if joined.ndim > 1 else joined
    return state
