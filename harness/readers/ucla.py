"""Northwestern-UCLA (Wang et al., 2014), as the `all_sqe` folder of JSON files that the field uses."""

import re
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from harness.readers.base import (
    MAX_COORDINATE,
    Clip,
    Damaged,
    Part,
    Reader,
    Skipped,
    mark_missing,
    named,
    read_text,
    unique,
    walk,
)
from harness.skeleton import UCLA

NAME = re.compile(r"a\d\d_s\d\d_e\d\d_v0[1-3]\.json")


class File(BaseModel, defer_build=True):
    label: int = Field(ge=1, le=10)  # not the action number in the file's name
    skeletons: list[Annotated[list[tuple[float, float, float]], Field(min_length=20, max_length=20)]]


class Ucla(Reader):
    title = "Northwestern-UCLA"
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

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        try:
            file = File.model_validate_json(read_text(part.path))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise Damaged(part, f"{where}: {first['msg']}" if where else first["msg"]) from None
        points = np.array(file.skeletons).reshape(1, -1, 20, 3)
        if (absurd := np.argwhere(np.abs(points) > MAX_COORDINATE)).size:
            raise Damaged(part, f"skeletons.{absurd[0, 1]}: {points[*absurd[0]]:g} is out of range")
        _, subject, _, view = part.name.split("_")
        points = mark_missing(points.astype(np.float32))
        yield Clip(part.name, file.label - 1, points, {"xview": view != "v03"}, subject, view)
