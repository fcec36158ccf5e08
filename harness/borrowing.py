"""What a recipe takes from outside the harness: weights to start from, and a user's own network."""

import hashlib
import importlib.util
import sys
from pathlib import Path

from harness.cards import Card, model_file, read_card
from harness.catalogue import SWITCHES
from harness.config import Recipe
from harness.errors import HarnessError
from harness.files import Location, location
from harness.fingerprints import code_fingerprint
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
        return Borrowed(init=file, init_digest=digest, network_code=_network_code(recipe))


def require_unchanged(trial: Trial) -> None:
    """To be called where the trial runs."""
    file, recipe = trial.borrowed.init, trial.recipe
    if file and not (file.is_file() and _digest(file.read_bytes()) == trial.borrowed.init_digest):
        raise HarnessError(f"model.init: {file} has changed since the launch, or this node cannot see it.")
    if _network_code(recipe) != trial.borrowed.network_code:
        raise HarnessError(f"model.name: the code of {recipe.model.name} is not what the launch found. Launch again.")


def network_source(name: str) -> Path:
    """The file or top-level package of a user's network. Nothing is imported."""
    if "" not in sys.path:
        sys.path.append("")  # as `python -m` has it, and the `harness` command has not
    top = name.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(top)
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not found or not (Path(found).is_dir() or found.endswith(".py")):
        raise HarnessError(f"model.name: there is no module '{top}' in the working directory or installed, for {name}.")
    return Path(found).absolute()


def _network_code(recipe: Recipe) -> str | None:
    if not recipe.model.is_custom:
        return None
    source = network_source(recipe.model.name)
    try:
        return code_fingerprint((source.name,), source.parent)
    except SyntaxError as error:
        raise HarnessError(f"model.name: {source}, line {error.lineno}: {error.msg}") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
