"""The annotation pickles of PYSKL and MMAction2, in 2D or 3D."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.errors import Damaged
from harness.layouts import COCO, NTU
from harness.pickles import read_pickle
from harness.readers import ntu
from harness.readers.base import Piece, Points, Recording
from harness.readers.matching import in_steady_slots
from harness.readers.own import MAX_PEOPLE, SIDES, OwnReader, cleaned, spread_sample
from harness.readers.parts import Part
from harness.readers.third_channel import SAMPLED_CLIPS, require_scores, third_is_a_score

MAX_CLASSES = 100_000


class Pyskl(OwnReader):
    title = "PYSKL"
    suffixes = (".pkl", ".pickle")
    expected = "a pickle of {split: {name: [ids]}, annotations: [{frame_dir, label, keypoint, ...}]}"
    is_one_stream = True

    def discover(self) -> None:
        self.parts = self.only_file()
        for part in self.parts:
            content = read_pickle(part.path, lazily=True)
            try:
                self._understand(content, part)
            except (KeyError, TypeError, IndexError, AttributeError, ValueError):
                raise Damaged(part, f"expected {self.expected}") from None

    def _understand(self, content: Any, part: Part) -> None:
        if not isinstance(content, dict) or "annotations" not in content:  # the records alone, or one
            content = {"annotations": [content] if isinstance(content, dict) else content}
        self._records = {
            str(r.get("frame_dir", r.get("filename")) or n): r for n, r in enumerate(content["annotations"])
        }
        if len(self._records) < len(content["annotations"]):
            raise Damaged(part, "two of its annotations have the same name")
        self._settle_skeleton(part)
        for id, record in self._records.items():
            if isinstance(label := record.get("label"), str) and not label.isdecimal():
                raise Damaged(part, f"the label of {id} is '{label:.40}', where this format has a class number")
        labels = {id: int(record.get("label", -1)) for id, record in self._records.items()}
        count = min(max(labels.values()) + 1, MAX_CLASSES)
        is_ntu = all(ntu.NAME.fullmatch(f"{id}.skeleton") and int(id[-3:]) == label + 1 for id, label in labels.items())
        self.classes = ntu.Ntu120.classes[:count] if is_ntu and count <= 120 else tuple(map(str, range(count)))
        self._sides: dict[str, dict[str, str]] = {}
        for name, ids in content.get("split", {}).items():
            # xsub_train, train1 and train
            if found := re.fullmatch(rf"(?:(.+)_)?({'|'.join(SIDES)})(\d*)", name.lower()):
                split = "_".join(filter(None, [found[1], found[3] and f"split{found[3]}"])) or "default"
                for id in map(str, ids):
                    if self._sides.setdefault(id, {}).setdefault(split, SIDES[found[2]]) != SIDES[found[2]]:
                        raise Damaged(part, f"{id} is on two sides of the split {split}")

    def _settle_skeleton(self, part: Part) -> None:
        records = list(self._records.values())
        joints, self._channels = np.asarray(records[0]["keypoint"]).shape[-2:]
        if self._channels not in (2, 3, 4):
            raise Damaged(
                part, f"its keypoints have {self._channels} channels. Expected (people, frames, joints, 2 or 3)"
            )
        self.settle_layout(joints, part, {(17, 2): COCO, (25, 3): NTU}.get((joints, self._channels)))
        has_own_scores = "keypoint_score" in records[0]
        if self._channels == 3 and not has_own_scores:
            arrays = (np.asarray(record.get("keypoint")) for record in spread_sample(records, SAMPLED_CLIPS))
            sound = [array for array in arrays if array.shape[-2:] == (joints, 3)]
            self.planar = third_is_a_score(sound, self.layout, self.options, part)
        else:
            self.planar = self._channels == 2
        self.has_scores = has_own_scores or self._channels > 2
        if self.planar and self._channels == 3:  # then 25 joints need not be the Kinect's
            self.settle_layout(joints, part)

    def read(self, part: Part) -> Iterator[Recording]:
        for id, record in self._records.items():
            label = int(record.get("label", -1))
            name = self.classes[label] if 0 <= label < len(self.classes) else None
            subject = found[0] if (found := re.search(r"(?<=^S\d{3}C\d{3})P\d{3}", id)) else None
            pieces = self._pieces(id, record, f"{part}, clip {id}")
            yield Recording(id, pieces, name, self._sides.get(id, {}), subject)

    def _pieces(self, id: str, record: dict[str, Any], where: str) -> Iterator[Piece]:
        piece = Piece.starting(0, self._points(record, where))
        if ntu.NAME.fullmatch(f"{id}.skeleton"):  # the benchmark's order stands
            yield piece
        else:
            yield from in_steady_slots(lambda: [piece], len(self.layout.joints), self.planar)

    def _points(self, record: dict[str, Any], where: str) -> Points:
        try:
            points = np.asarray(record["keypoint"], np.float32)
            if points.ndim != 4 or points.shape[2:] != (len(self.layout.joints), self._channels):
                raise Damaged(where, f"its keypoint has the shape {points.shape}, and the others are {self.layout}")
            if self.planar and self._channels == 3:
                require_scores(points, self.options, where)
            if "keypoint_score" in record:
                points = np.concatenate([points, np.asarray(record["keypoint_score"], np.float32)[..., None]], axis=-1)
            # A crowd scene has a slot for everyone in it, ordered by confidence in each frame.
            points = cleaned(points[:MAX_PEOPLE], self.planar, where, layout=self.layout)
            if self.planar and "img_shape" in record:
                _to_unit_range(points, *np.asarray(record["img_shape"], np.float32)[:2])
        except (KeyError, TypeError, ValueError) as error:
            raise Damaged(where, f"its keypoint, keypoint_score or img_shape cannot be read ({error})") from None
        return points


def _to_unit_range(points: Points, height: float, width: float) -> None:
    """The longer side becomes −1…1. Both axes shrink alike, so that a pose keeps its shape."""
    if not min(height, width) > 0:
        raise ValueError("the image has no size")
    points[..., :2] = (points[..., :2] - (width / 2, height / 2)) / (max(height, width) / 2)
