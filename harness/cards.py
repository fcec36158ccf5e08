"""What a saved model says of itself. Reading that needs no torch, and runs nothing."""

import json
import struct
from typing import NamedTuple

from harness.config import Recipe
from harness.errors import HarnessError, require_known_version
from harness.files import Location
from harness.task import Task

VERSION = 2  # version 1 has no statistics of the training poses
FILE = "model.safetensors"
REPAIR = "Copy it again, or launch its study to train it again."


class Card(NamedTuple):
    recipe: Recipe
    task: Task
    probe: str = ""  # its outputs for some seeded clips, by which a change in its code is noticed

    def metadata(self) -> dict[str, str]:
        metadata = {
            "harness.version": str(VERSION),
            "recipe": self.recipe.model_dump_json(),
            "task": self.task.model_dump_json(),
        }
        if self.probe:
            metadata["harness.probe"] = self.probe
        return metadata


def model_file(given: Location) -> Location:
    """A trial's folder stands for its model."""
    if given.name.endswith((".yaml", ".yml")):
        raise HarnessError(f"{given} is a study. Name one of its trials' folders.")
    for file in (given, given / FILE):
        if file.is_file():
            return file
    raise HarnessError(f"There is no model at {given}. Train one first, or give a trial's folder or its {FILE}.")


def read_card(content: bytes, path: Location) -> Card:
    """safetensors' own reader takes only local files. The format opens with a JSON header and its length."""
    try:
        [length] = struct.unpack_from("<Q", content)
        if content[8:10] == b'{"' and len(content) < 8 + length:
            raise HarnessError(f"{path} is damaged: it is cut short. {REPAIR}")
        metadata = json.loads(content[8 : 8 + length])["__metadata__"]
        require_known_version(str(path), int(metadata["harness.version"]), VERSION)
        recipe = Recipe.model_validate_json(metadata["recipe"])
        task = Task.model_validate_json(metadata["task"])
        return Card(recipe, task, metadata.get("harness.probe", ""))
    except (struct.error, ValueError, KeyError, TypeError):
        raise HarnessError(
            f"{path} is not a model that harness saved. For a checkpoint of CTR-GCN, see `harness convert --help`."
        ) from None
