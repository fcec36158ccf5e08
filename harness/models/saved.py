"""`model.safetensors`: weights with the recipe, layout and class names inside, which is enough to predict."""

from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open
from safetensors.torch import save as serialise
from torch import nn

from harness.config import Recipe
from harness.errors import require_known_version
from harness.files import Location, write_bytes
from harness.models import build
from harness.models.task import Task

VERSION = 1


class SavedModel(NamedTuple):
    network: nn.Module
    recipe: Recipe
    task: Task


def save(model: SavedModel, path: Location) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.network.state_dict().items()}
    metadata = {
        "harness.version": str(VERSION),
        "recipe": model.recipe.model_dump_json(),
        "task": model.task.model_dump_json(),
    }
    write_bytes(path, serialise(weights, metadata))


def load(path: Path) -> SavedModel:
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        require_known_version(str(path), int(metadata["harness.version"]), VERSION)
        recipe = Recipe.model_validate_json(metadata["recipe"])
        task = Task.model_validate_json(metadata["task"])
        network = build(recipe, task)
        network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    return SavedModel(network.eval(), recipe, task)
