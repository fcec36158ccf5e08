"""Generated stick figures, for the demo and for tests. Accuracy on them says nothing about real data."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import Field, ValidationError

from harness.config import Settings, describe
from harness.errors import HarnessError
from harness.layouts import SBU
from harness.readers.base import Clip, Reader, Skipped
from harness.readers.parts import Part
from harness.readers.stick_figures import ACTIONS, perform

VIEWS = (0.0, -0.5, 0.5)  # radians


class Options(Settings):
    subjects: int = Field(default=12, ge=3, le=999)
    takes: int = Field(default=1, ge=1, le=99)
    seed: int = Field(default=0, ge=0)


class Synthetic(Reader):
    title = "synthetic stick figures"
    layout = SBU
    classes = tuple(ACTIONS)
    splits = {"xsub": None, "xview": None}
    reads_files = False

    def discover(self) -> None:
        """The source is `default`, or settings such as `subjects=12,takes=2,seed=0`."""
        text = str(self.source)
        pairs = [] if text == "default" else [pair.partition("=") for pair in text.split(",")]
        try:
            options = Options.model_validate({key.strip(): value for key, _, value in pairs})
        except ValidationError as error:
            raise HarnessError(
                f"The synthetic source is 'default' or settings like subjects=12,takes=2: {describe(error)}"
            ) from None
        takes = itertools.product(range(options.subjects), range(options.takes))
        self.parts = [Part(f"s{s:03}_t{t:02}", Path(), size=0, stamp=options.seed) for s, t in takes]

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        subject, take = (int(field[1:]) for field in part.name.split("_"))
        for (label, action), (camera, view) in itertools.product(enumerate(ACTIONS), enumerate(VIEWS)):
            person = np.random.default_rng([part.stamp, subject])
            chance = np.random.default_rng([part.stamp, subject, take, label, camera + 1])
            yield Clip(
                f"{part.name}_a{label}_c{camera}",
                label,
                perform(action, view, person, chance),
                {"xsub": subject % 3 != 2, "xview": camera != 0},
                subject=f"s{subject:03}",
                camera=f"c{camera}",
            )
