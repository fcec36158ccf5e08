"""The store: a folder with one Parquet file, a row per clip, and a manifest in the file's footer."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from harness.errors import HarnessError, require_known_version
from harness.files import Location, readable
from harness.readers.base import Clip, Points, Skipped
from harness.readers.tidying import extents
from harness.skeleton import Layout
from harness.task import Task

VERSION = 1
FILE = "clips.parquet"
SPAN_EVERY = 8  # clips
ROW_GROUP_BYTES = 32 * 2**20


class Origin(BaseModel):
    """What a store was made from."""

    format: str
    source: str  # as it was given
    location: str  # the same, as an absolute path
    stamp: str  # of the source's files and of the code that read them


class Manifest(BaseModel):
    origin: Origin
    layout: Layout
    classes: tuple[str, ...]
    splits: dict[str, tuple[int, int] | None]  # with the benchmark's standard train and test counts
    split_methods: dict[str, Literal["given", "subject", "class"]] = {}  # how each split of users' own data was made
    channels: int = 3
    planar: bool = False  # x, y and confidence, in place of x, y and z
    span: float | None = None  # of a typical pose
    copies: list[list[int]] = []  # rows that have the very same coordinates
    fingerprint: str = ""  # of the clips, their layout and their classes
    skipped: list[Skipped] = []


def schema(splits: Iterable[str]) -> pa.Schema:
    text = pa.string()
    return pa.schema(
        {"id": text, "label": pa.int32(), "action": text, "subject": text, "camera": text, "recording": text}
        | {f"split_{split}": text for split in splits}
        | {"bodies": pa.int32(), "frames": pa.int32(), "points": pa.list_(pa.float32())}
    )


class Rows(NamedTuple):
    table: pa.Table
    digests: bytes  # of each row
    contents: list[bytes]  # a digest of each row's coordinates alone
    spans: list[float]  # of a pose of some of them


def encode(clips: Sequence[Clip], classes: Sequence[str], splits: Iterable[str], planar: bool) -> Rows:
    rows: list[dict[str, Any]] = [
        {"id": clip.id, "label": clip.label, "action": classes[clip.label]}
        | {"subject": clip.subject, "camera": clip.camera, "recording": clip.recording}
        | {f"split_{split}": "train" if train else "test" for split, train in clip.in_train.items()}
        | {"bodies": clip.points.shape[0], "frames": clip.points.shape[1], "points": clip.points.ravel()}
        for clip in clips
    ]
    digests = [hashlib.sha256(repr(row | {"points": None}).encode() + row["points"].tobytes()).digest() for row in rows]
    contents = [hashlib.sha256(row["points"]).digest()[:12] for row in rows]
    spans = [extents(clip.points[:, :1], planar)[0] for clip in clips[::SPAN_EVERY]]
    return Rows(pa.Table.from_pylist(rows, schema(splits)), b"".join(digests), contents, spans)


class Writer:
    """Streams rows to a file, a row group at a time. The file is a store once `finish` has run."""

    def __init__(self, file: pq.ParquetWriter, manifest: Manifest) -> None:
        self.file, self.manifest, self.rows = file, manifest, 0
        self._waiting: list[pa.Table] = []
        meaning = manifest.model_dump_json(include={"layout", "classes"}, exclude_none=True) + "2D" * manifest.planar
        self._content = hashlib.sha256(meaning.encode())
        self._alike: dict[bytes, list[int]] = {}
        self._spans: list[float] = []

    def add(self, rows: Rows) -> None:
        for row, content in enumerate(rows.contents, start=self.rows):
            self._alike.setdefault(content, []).append(row)
        self.rows += len(rows.table)
        self._content.update(rows.digests)
        self._spans += rows.spans
        self._waiting.append(rows.table)
        if sum(table.nbytes for table in self._waiting) >= ROW_GROUP_BYTES:
            self._flush()

    def finish(self, skipped: list[Skipped]) -> None:
        self._flush()
        final = {
            "fingerprint": self._content.hexdigest()[:16],
            "skipped": skipped,
            "span": float(np.median(self._spans)) or None,
            "copies": [rows for rows in self._alike.values() if len(rows) > 1],
        }
        manifest = self.manifest.model_copy(update=final).model_dump_json()
        self.file.add_key_value_metadata({"harness.version": str(VERSION), "harness.manifest": manifest})

    def _flush(self) -> None:
        if any(self._waiting):
            self.file.write_table(pa.concat_tables(self._waiting))
        self._waiting.clear()


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Writer]:
    columns = schema(manifest.splits)
    labels = [name for name in columns.names if name != "points"]
    with pq.ParquetWriter(
        path,
        columns,
        compression="zstd",
        use_dictionary=labels,
        write_statistics=labels,
        use_byte_stream_split=["points.list.element"],
        write_page_checksum=True,
    ) as file:
        yield Writer(file, manifest)


class Store:
    """Opening one reads only its footer."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder = folder.parent if folder.name == FILE and folder.is_file() else folder
        if not (folder / FILE).is_file():
            raise HarnessError(f"{folder} is not a store. Make one with: harness prepare FORMAT SOURCE STORE")
        with self._reading():
            self._file = pq.ParquetFile(readable(folder / FILE), page_checksum_verification=True, pre_buffer=False)
        footer = self._file.metadata.metadata or {}
        if b"harness.manifest" not in footer:
            raise HarnessError(f"{folder / FILE} was not written by harness prepare. Choose another folder.")
        require_known_version(str(folder), int(footer[b"harness.version"]), VERSION)
        self.manifest = Manifest.model_validate_json(footer[b"harness.manifest"])

    @functools.cached_property
    def index(self) -> pa.Table:
        """Every column but the coordinates."""
        with self._reading():
            return self._file.read([name for name in self._file.schema_arrow.names if name != "points"])

    def write_index(self, path: Path) -> None:
        """A store without the coordinates."""
        footer = {key: value for key, value in self._file.metadata.metadata.items() if key.startswith(b"harness.")}
        pq.write_table(self.index.replace_schema_metadata(footer), path)

    def column(self, name: str) -> NDArray[Any]:
        return self.index[name].to_numpy()

    def rows(self, split: str, side: str) -> NDArray[np.int64]:
        return np.flatnonzero(self.column(f"split_{split}") == side)

    def counts(self, split: str) -> tuple[int, int]:
        return len(self.rows(split, "train")), len(self.rows(split, "test"))

    def task(self) -> Task:
        facts = self.manifest.model_dump(include={"layout", "classes", "planar", "span", "fingerprint"})
        return Task.model_validate(facts | {"bodies": self.column("bodies").max()})

    def duplicates_across(self, split: str) -> list[tuple[str, str]]:
        """Each test clip that has the coordinates of a training clip, with that clip."""
        if not self.manifest.copies:
            return []
        ids, sides, pairs = self.column("id"), self.column(f"split_{split}"), []
        for rows in self.manifest.copies:
            if trained := [ids[row] for row in rows if sides[row] == "train"]:
                pairs += [(ids[row], trained[0]) for row in rows if sides[row] == "test"]
        return pairs

    def clips(self, rows: NDArray[np.int64]) -> Iterator[Points]:
        """Those of the given rows, which must ascend. Only their row groups are read."""
        shapes = np.column_stack([self.column("bodies"), self.column("frames")])
        first = 0
        for group in range(self._file.num_row_groups):
            end = first + self._file.metadata.row_group(group).num_rows
            if (wanted := rows[(first <= rows) & (rows < end)]).size:
                with self._reading():
                    column = self._file.read_row_group(group, ["points"])["points"].combine_chunks()
                yield from (column[row - first].values.to_numpy().reshape(*shapes[row], -1, 3) for row in wanted)
            first = end

    def points(self) -> Iterator[NDArray[np.float32]]:
        """All coordinates in row order, flat, a row group at a time."""
        with self._reading():
            for group in range(self._file.num_row_groups):
                column = self._file.read_row_group(group, ["points"])["points"]
                yield column.combine_chunks().flatten().to_numpy()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):  # the system's refusal, which says nothing against the file
                raise
            raise HarnessError(
                f"{self.folder / FILE} cannot be read ({error}). Delete it and prepare the data again."
            ) from None
