"""Scores: a model's class probabilities for a set of clips, and their Parquet file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from harness import metrics
from harness.errors import HarnessError, require_known_version
from harness.files import Location, atomic, readable

VERSION = 1


@dataclass(frozen=True)
class Scores:
    ids: NDArray[np.str_]  # (N,)
    labels: NDArray[np.int64]  # (N,)
    probabilities: NDArray[np.float32]  # (N, classes)

    def top_k(self, k: int) -> float:
        return metrics.top_k(self.labels, self.probabilities, k)

    def confusion(self) -> NDArray[np.int64]:
        return metrics.confusion(self.labels, self.probabilities)

    def sorted_by_id(self) -> Self:
        order = np.argsort(self.ids)
        return type(self)(self.ids[order], self.labels[order], self.probabilities[order])

    def without(self, ids: Sequence[str]) -> Self:
        """The scores of all other clips."""
        kept = ~np.isin(self.ids, ids)
        return type(self)(self.ids[kept], self.labels[kept], self.probabilities[kept])

    def save(self, path: Location, written_by: str = "") -> None:
        """Write a Parquet file. `written_by` names the command that may replace it later."""
        rows = pa.FixedSizeListArray.from_arrays(self.probabilities.ravel(), self.probabilities.shape[1])
        columns = {"id": self.ids, "label": self.labels, "probabilities": rows}
        metadata = {"harness.version": str(VERSION), "harness.written_by": written_by}
        with atomic(path) as partial:
            pq.write_table(pa.table(columns, metadata=metadata), partial)

    @classmethod
    def load(cls, path: Location) -> Self:
        try:
            table = pq.ParquetFile(readable(path)).read()
        except (OSError, pa.ArrowInvalid) as error:
            raise HarnessError(
                f"{path} cannot be read ({error}). Restore it, or move its trial's folder away to retrain."
            ) from None
        if not {"id", "label", "probabilities"} <= set(table.column_names) or not len(table):
            raise HarnessError(f"{path} is no score file: it needs rows of id, label and probabilities.")
        require_known_version(str(path), int((table.schema.metadata or {}).get(b"harness.version", VERSION)), VERSION)
        probabilities = table["probabilities"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        return cls(np.array(table["id"].to_pylist(), str), table["label"].to_numpy(), probabilities)
