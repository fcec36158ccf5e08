"""Northwestern-UCLA (Wang et al., 2014), as the `all_sqe` folder of JSON files that the field uses."""

import re
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from harness.errors import Damaged
from harness.layouts import UCLA
from harness.readers.base import MAX_COORDINATE, Clip, Points, Reader, Skipped, mark_missing
from harness.readers.parts import Part, named, read_json, unique, walk

NAME = re.compile(r"a\d\d_s\d\d_e\d\d_v0[1-3]\.json")


class Poses(BaseModel, defer_build=True):
    skeletons: list[Annotated[list[tuple[float, float, float]], Field(min_length=20, max_length=20)]]

    def points(self, part: Part) -> Points:
        points = np.array(self.skeletons).reshape(1, -1, 20, 3)
        if (absurd := np.argwhere(np.abs(points) > MAX_COORDINATE)).size:
            raise Damaged(part, f"skeletons.{absurd[0, 1]}: {points[*absurd[0]]:g} is out of range")
        return mark_missing(points.astype(np.float32))


class File(Poses):
    label: int = Field(ge=1, le=10)  # not the action number in the file's name


class Ucla(Reader):
    title = "Northwestern-UCLA"
    suffixes = (".json",)
    layout = UCLA
    classes = (
        "pick up with one hand", "pick up with two hands", "drop trash", "walk around", "sit down",
        "stand up", "donning", "doffing", "throw", "carry",
    )  # fmt: skip
    splits = {"xview": (1020, 464)}
    bodies = 1
    expected = "a folder with files like all_sqe/a01_s01_e00_v01.json"
    download = "the link to all_sqe in the README of https://github.com/Uason-Chen/CTR-GCN"

    def discover(self) -> None:
        self.parts = unique(named(walk(self.source), NAME))

    @classmethod
    def poses(cls, part: Part) -> Points:
        return read_json(part, Poses).points(part)

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        file, (_, subject, _, view) = read_json(part, File), part.name.split("_")
        yield Clip(part.name, file.label - 1, file.points(part), {"xview": view != "v03"}, subject, view)
