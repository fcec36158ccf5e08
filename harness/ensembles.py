"""What MODEL stands for in a command: one saved model, or several whose scores are fused."""

from pathlib import Path

from pydantic import BaseModel

from harness.artifacts import read_versioned
from harness.cards import model_file
from harness.errors import HarnessError
from harness.files import Location, location, write_text

VERSION = 1


class Ensemble(BaseModel):
    """`<output>/fused/<id>.json`."""

    version: int = VERSION
    weights: dict[str, float]  # by model file, relative to the output


def save_ensemble(weights: dict[str, float], path: Location) -> None:
    write_text(path, Ensemble(weights=weights).model_dump_json(indent=1))


def members(given: Location) -> dict[Location, float]:
    """Return each model's file and weight, from a model, a trial's folder or a fusion's file."""
    if given.name.endswith(".json") and (ensemble := read_versioned(given, Ensemble, "launch its study again")):
        output = given.absolute().parent.parent
        return {model_file(output / _inside(file, given)): weight for file, weight in ensemble.weights.items()}
    return {model_file(given): 1}


def _inside(relative: str, named_in: Location) -> str:
    if not isinstance(path := location(relative), Path) or path.is_absolute() or ".." in path.parts:
        raise HarnessError(f"{named_in} names {relative}, which is outside its study.")
    return relative
