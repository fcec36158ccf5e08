"""What a recipe takes from outside the harness: weights to start from, and a user's own network."""

import hashlib

from harness.cards import Card, model_file, read_card
from harness.catalogue import SWITCHES
from harness.config import Model, Recipe
from harness.errors import HarnessError
from harness.files import Location, location
from harness.own_code import OwnCode, network_source, read_code, running_code
from harness.trial import Borrowed, Trial

INHERITED = (
    *(f"model.{key}" for key in ("name", "options", "width", "mcr_mode", "descriptor", "norm", "people")),
    *(f"model.{key}" for key in ("partition", "edge_importance", "heatmaps", "image_size", "image_network")),
    *("model.absent_bodies", "data.normalise", "data.preprocessing"),
)


class Lender:
    """Reads each thing once, so that all of a launch's trials agree on it."""

    def __init__(self) -> None:
        self._models: dict[str, tuple[Location, str, Card]] = {}
        self._own_code: dict[Model, OwnCode] = {}

    def _model(self, given: str) -> tuple[Location, str, Card]:
        if given not in self._models:
            file = model_file(location(given)).absolute()
            content = file.read_bytes()
            self._models[given] = (file, _digest(content), read_card(content, file))
        return self._models[given]

    def card(self, given: str) -> Card:
        return self._model(given)[2]

    def completed(self, recipe: Recipe) -> Recipe:
        """Resolved. With `model.init`, the network and its preprocessing are those of that model."""
        if recipe.model.is_custom:
            network_source(recipe.model.name)
        if recipe.model.init is None:
            return recipe.resolved()
        theirs = self.card(recipe.model.init).recipe
        if theirs.model.is_custom and theirs.model.name != recipe.model.name:  # a file never chooses what is imported
            raise ValueError(f"model.init is a network of your own. To import it, set model.name={theirs.model.name}")
        asked, saved = recipe.flat(), theirs.resolved().flat()
        usual = Recipe.model_validate({"data": {"dataset": "", "split": ""}}).flat()
        for key in INHERITED:
            if asked[key] not in (usual[key], saved[key], "auto"):
                raise ValueError(f"{key} is {asked[key]}, and model.init has {saved[key]}. Leave {key} out")
        switches = [f"model.{switch}" for switch in SWITCHES if asked[f"model.{switch}"] is None]
        return recipe.changed({key: saved[key] for key in (*INHERITED, *switches)}).resolved()

    def borrowed(self, recipe: Recipe) -> Borrowed:
        file, digest = self._model(recipe.model.init)[:2] if recipe.model.init else (None, None)
        if not recipe.model.is_custom:
            return Borrowed(init=file, init_digest=digest)
        if recipe.model not in self._own_code:
            self._own_code[recipe.model] = read_code(recipe.model)
        code = self._own_code[recipe.model]
        return Borrowed(init=file, init_digest=digest, network_code=code.network, imported_code=code.imported)


def require_unchanged(trial: Trial) -> None:
    """Refuse to train with other weights or code than the launch found. To be called where the trial runs."""
    file, recipe = trial.borrowed.init, trial.recipe
    if file and not (file.is_file() and _digest(file.read_bytes()) == trial.borrowed.init_digest):
        raise HarnessError(f"model.init: {file} has changed since the launch, or this node cannot see it.")
    if not recipe.model.is_custom:
        return
    code = running_code(recipe.model)
    if code.network != trial.borrowed.network_code or trial.borrowed.imported_code not in (None, code.imported):
        raise HarnessError(f"model.name: the code of {recipe.model.name} is not what the launch found. Launch again.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
