"""What MODEL stands for in a command: one saved model, or several whose scores are fused."""

import csv
import io
from pathlib import Path

from pydantic import BaseModel

from harness.artifacts import read_versioned
from harness.cards import model_file
from harness.errors import HarnessError
from harness.files import Location, location, write_text

VERSION = 1
LISTED = 20


class Ensemble(BaseModel):
    """`<output>/fused/<id>.json`."""

    version: int = VERSION
    weights: dict[str, float]  # by model file, relative to the output


def save_ensemble(weights: dict[str, float], path: Location) -> None:
    write_text(path, Ensemble(weights=weights).model_dump_json(indent=1))


def members(given: Location) -> dict[Location, float]:
    """Each model's file and weight, from a model, a trial's folder, a fusion's file, or a study's output."""
    if (given / "results.csv").is_file():
        return members(_study_model(given))
    if given.name.endswith(".json") and (ensemble := read_versioned(given, Ensemble, "launch its study again")):
        output = given.absolute().parent.parent
        return {model_file(output / _inside(file, given)): weight for file, weight in ensemble.weights.items()}
    return {model_file(given): 1}


def _study_model(output: Location) -> Location:
    """A study's one fusion, or its one result. Among several, only the user can choose without the test split."""
    rows = list(csv.DictReader(io.StringIO((output / "results.csv").read_bytes().decode("utf-8-sig"))))
    if any(not row.get("weights") for row in rows):
        raise HarnessError(f"{output / 'results.csv'} does not name its models. Launch the study again to rewrite it.")
    reported = [row for row in rows if row["trained_on"] == "all" and row["experiment"] != "hard_classes"]
    choices = {row["weights"]: row for row in [row for row in reported if row["stream"] == "fused"] or reported}
    if not choices:
        raise HarnessError(f"{output} has no finished model yet that was trained on its whole training split.")
    if len(choices) > 1:
        lines = [f"  {output / file}  ({row['experiment']} {row['grid']})" for file, row in choices.items()]
        more = ["  ... and more, in the column `weights` of results.csv"] * (len(lines) > LISTED)
        raise HarnessError("\n".join([f"{output} has {len(lines)} models. Name one:", *lines[:LISTED], *more]))
    return output / _inside(next(iter(choices)), output / "results.csv")


def _inside(relative: str, named_in: Location) -> str:
    if not isinstance(path := location(relative), Path) or path.is_absolute() or ".." in path.parts:
        raise HarnessError(f"{named_in} names {relative}, which is outside its study.")
    return relative
