"""`model.safetensors`: weights with the recipe, layout and class names inside, which is enough to predict."""

from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from harness.cards import REPAIR, Card, model_file, read_card
from harness.config import Recipe
from harness.errors import HarnessError
from harness.features.probe import record_outputs, require_same_outputs
from harness.files import Location, location, write_bytes
from harness.models import build
from harness.task import Task


class SavedModel(NamedTuple):
    network: nn.Module
    recipe: Recipe
    task: Task


def save(model: SavedModel, path: Location) -> None:
    """Write the model, with its outputs for some seeded clips, by which `load` notices a change in its code."""
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in model.network.state_dict().items()}
    card = Card(model.recipe, model.task, record_outputs(*model))
    write_bytes(path, safetensors.torch.save(weights, card.metadata()))


def load(path: Location | str, network: str | None = None) -> SavedModel:
    """Read a saved model, and refuse it if today's code makes it compute something else.

    A model with a user's own network is loaded only if `network` names it, since importing it runs code.
    """
    file = model_file(location(path))
    card, weights = _read(file)
    name = card.recipe.model.name
    if card.recipe.model.is_custom and (network or "").replace(":", ".") != name.replace(":", "."):
        raise HarnessError(
            f"{file} needs the code {name}, and importing that runs it. If you trust it, add --network {name}"
        )
    built = build(card.recipe, card.task, download=False)
    try:
        built.load_state_dict(weights)
    except RuntimeError as error:
        raise HarnessError(f"{file} does not fit its network: {str(error).splitlines()[1].strip()[:200]}") from None
    require_same_outputs(card.probe, built, card.recipe, card.task, file)
    return SavedModel(built.eval(), card.recipe, card.task)


def fine_tunable(path: Location, recipe: Recipe, task: Task) -> nn.Module:
    """A network for the task, with the saved weights wherever they still mean the same.

    The head is whatever changes its shape with the number of classes. It starts anew unless the classes are the same.
    """
    card, weights = _read(path)
    network = build(recipe, task, download=False)
    own = network.state_dict()
    wider = own if task.classes == card.task.classes else build(recipe, _with_another_class(task), False).state_dict()
    kept = {
        name: tensor
        for name, tensor in weights.items()
        if name in own and tensor.shape == own[name].shape == wider[name].shape
    }
    network.load_state_dict(kept, strict=False)
    return network


def _with_another_class(task: Task) -> Task:
    return task.model_copy(update={"classes": (*task.classes, "")})


def _read(file: Location) -> tuple[Card, dict[str, Tensor]]:
    card = read_card(content := file.read_bytes(), file)
    try:
        return card, safetensors.torch.load(content)
    except SafetensorError as error:
        raise HarnessError(f"{file} is damaged: {error}. {REPAIR}") from None
