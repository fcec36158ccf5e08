"""A checkpoint of the official CTR-GCN as one of our models: its weights restacked, with its preprocessing."""

import pickle
import warnings
from pathlib import Path

import torch
from torch import Tensor

from harness import cards
from harness.config import Recipe, Stream
from harness.errors import Damaged, HarnessError
from harness.files import require_replaceable
from harness.layouts import NTU, UCLA
from harness.models import build, saved
from harness.models.backbone import WIDTHS
from harness.models.saved import SavedModel
from harness.readers.ntu import Ntu120
from harness.readers.ucla import Ucla
from harness.task import Task

NORM = ("weight", "bias", "running_mean", "running_var")
METRES_OF_A_POSE = 1.6
PARTITIONS = range(3)


def convert_ctrgcn(path: Path, stream: Stream) -> SavedModel:
    """The dataset shows in the checkpoint's shapes. One for other classes than NTU's or NW-UCLA's gets numbers."""
    official = _read(path)
    try:
        (classes, features), joints = official["fc.weight"].shape, official["l1.gcn1.PA"].shape[-1]
        bodies = len(official["data_bn.weight"]) // (3 * joints)
        if joints not in (25, 20):
            raise Damaged(path, f"it has {joints} joints, and only those of NTU (25) and NW-UCLA (20) are known")
        dataset = "ucla" if joints == 20 else "ntu120" if classes == 120 else "ntu60"
        known = {(20, 10): Ucla.classes, (25, 60): Ntu120.classes[:60], (25, 120): Ntu120.classes}
        names = known.get((joints, classes), tuple(map(str, range(classes))))
        layout, span = (UCLA, None) if dataset == "ucla" else (NTU, METRES_OF_A_POSE)
        task = Task(layout=layout, classes=names, bodies=bodies, span=span)
        data = {"dataset": dataset, "split": "", "stream": stream, "frames": 52 if dataset == "ucla" else 64}
        recipe = Recipe.model_validate(
            {
                "data": data | {"preprocessing": f"ctrgcn_{dataset}"},
                "model": {"name": "ctr_gcn", "width": features // WIDTHS[-1], "drop_path": 0, "absent_bodies": "pad"},
                "train": {"ema": 0, "precision": "fp32"},
            }
        ).resolved()
        network = build(recipe, task)
        network.load_state_dict(from_official(official))
    except (KeyError, ValueError, RuntimeError, AttributeError, IndexError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else "its shapes differ"
        raise Damaged(path, f"it is not a checkpoint of the official CTR-GCN: {cause}") from None
    return SavedModel(network.eval(), recipe, task)


def save_converted(model: SavedModel, out: Path) -> Path:
    """Write the model to `out`, a .safetensors file or a folder to hold one, and return its file.

    Only a conversion of the same weights is replaced, so that a wrong stream can be corrected.
    """

    def is_same_conversion(path: Path) -> bool:
        try:
            earlier = saved.load(path)
        except HarnessError:
            return False
        if earlier.task.trained_on:
            return False
        ours = model.network.state_dict()
        theirs = earlier.network.state_dict()
        return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)

    if out.suffix == ".safetensors":
        file = out
    elif out.is_file():
        raise HarnessError(f"{out} is another kind of file. Name a .safetensors file or a folder to write.")
    else:
        file = out / cards.FILE
    if file.with_name("trial.json").exists():
        raise HarnessError(f"{file.parent} is a finished trial. Name a new file or folder.")
    require_replaceable(file, "a conversion of this checkpoint", is_same_conversion)
    saved.save(model, file)
    return file


def _read(path: Path) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in content.items()}
    except pickle.UnpicklingError:
        raise Damaged(path, "refused: it is not plain weights, and loading anything else can run code") from None
    except (RuntimeError, EOFError, AttributeError, ValueError, KeyError, IndexError):
        raise Damaged(path, "it is not a whole torch file with a state dict") from None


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
