"""What MJA and MCR do with each class (section 4.7 of the paper), as a trial saves it for the report."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from harness.errors import HarnessError, require_known_version
from harness.files import Location, atomic, readable

VERSION = 1
FILE = "motion.parquet"
CLIPS_PER_CLASS = 32


class Gate(NamedTuple):
    block: int  # from 1
    value: float  # its γ or δ


class MotionMaps(NamedTuple):
    gates: dict[str, Gate]  # for "mja" and "mcr", if the network has them: the block that has opened furthest
    # By class: "pose" (V, 3) is one of its poses; "mja" is that block's mean w (V,) and "mcr" its mean S (V, V).
    classes: dict[int, dict[str, NDArray[Any]]]

    def save(self, path: Location) -> None:
        rows = [{"label": label} | {k: v.ravel() for k, v in maps.items()} for label, maps in self.classes.items()]
        metadata = {"harness.version": str(VERSION), "gates": json.dumps(self.gates)}
        with atomic(path) as partial:
            pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), partial)


def read_motion_maps(path: Location) -> MotionMaps:
    try:
        table = pq.ParquetFile(readable(path)).read()
    except (OSError, pa.ArrowInvalid) as error:
        raise HarnessError(f"{path} cannot be read ({error}). Restore it, or delete it to go without.") from None
    require_known_version(str(path), int(table.schema.metadata[b"harness.version"]), VERSION)
    gates = {name: Gate(*gate) for name, gate in json.loads(table.schema.metadata[b"gates"]).items()}
    classes = {}
    for row in table.to_pylist():
        joints = len(row["pose"]) // 3
        shapes = {"pose": (joints, 3), "mja": (joints,), "mcr": (joints, joints)}
        classes[row["label"]] = {name: np.array(row[name]).reshape(shapes[name]) for name in ("pose", *gates)}
    return MotionMaps(gates, classes)
