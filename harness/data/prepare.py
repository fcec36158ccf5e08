"""Reads a source on every core and streams its clips into a store."""

import copy
import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from rich.progress import MofNCompleteColumn, Progress

from harness.artifacts import code_fingerprint, digest
from harness.data.store import FILE, Manifest, Origin, Store, encode, writing
from harness.errors import HarnessError
from harness.files import Location, atomic
from harness.locks import sole_writer
from harness.machine import usable_cores
from harness.readers import reader_for
from harness.readers.base import MAX_FILE_BYTES, Clip, Damaged, Part, Reader, Skipped, drop_empty
from harness.terminal import say, stderr

CHUNK_PARTS, CHUNK_BYTES = 64, 16 * 2**20
BYTES_PER_WORKER = 128 * 2**20  # less is read sooner than a process starts
BYTES_PER_PART = 2**16  # what opening or generating one costs, as if read


@dataclass(frozen=True)
class Source:
    format: str
    source: str
    exclude: Path | None = None
    skip_bad: bool = False

    @property
    def location(self) -> str:
        is_path = reader_for(self.format).reads_files
        return str(Path(self.source).expanduser().resolve()) if is_path else self.source

    def open(self) -> Reader:
        return reader_for(self.format)(self.source, self.exclude)

    def origin(self, reader: Reader) -> Origin:
        files = [(part.name, part.size, part.stamp) for part in reader.parts + reader.side_files]
        stamp = digest([self.format, files, code_fingerprint(("readers", "skeleton.py"))])
        return Origin(format=self.format, source=self.source, location=self.location, stamp=stamp[:16])

    def is_origin_of(self, origin: Origin) -> bool:
        """A relative path still counts after the whole project has moved."""
        return origin.format == self.format and (origin.source == self.source or origin.location == self.location)

    def is_prepared(self, reader: Reader, store: Store) -> bool:
        lacks_damaged = any(skipped.kind == "damaged" for skipped in store.manifest.skipped)
        return store.manifest.origin.stamp == self.origin(reader).stamp and (self.skip_bad or not lacks_damaged)


class Chunk(NamedTuple):
    parts: int
    table: pa.Table
    digests: bytes
    skipped: list[Skipped]


def prepare(source: Source, folder: Location, reader: Reader | None = None) -> Store:
    """Make the store, unless it is up to date. An earlier store stays in place until the new one is whole."""
    reader = reader or source.open()
    with sole_writer(folder):
        if (folder / FILE).is_file():
            if source.is_prepared(reader, store := Store(folder)):
                return store
            if (other := store.manifest.origin.format) != source.format:
                raise HarnessError(f"{folder} is a store of {other} data. Choose another folder, or delete it first.")
        say(f"Preparing {reader.title} in {folder}")
        splits, origin = dict(reader.splits), source.origin(reader)
        manifest = Manifest(origin=origin, layout=reader.layout, classes=reader.classes, splits=splits)
        skipped = list(reader.skipped)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with (
            atomic(folder / FILE) as partial,
            writing(partial, manifest) as writer,
            closing(_read_all(reader, source.skip_bad)) as chunks,
            Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar,
        ):
            task = bar.add_task("Reading", total=len(reader.parts))
            for chunk in chunks:
                writer.add(chunk.table, chunk.digests)
                skipped += chunk.skipped
                bar.advance(task, chunk.parts)
            if not writer.rows:
                examples = "".join(f"\n  {entry.id}: {entry.reason}" for entry in skipped[-3:])
                raise HarnessError(f"{source.source} has no usable clip.{examples}")
            writer.finish(skipped)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(s.kind for s in skipped).items())
    say(f"Stored {writer.rows:,} clips." + (f" Left out: {kinds}; harness inspect lists them." * bool(kinds)))
    store = Store(folder)
    if source.exclude and not any(entry.kind == "excluded" for entry in skipped):
        say(f"Note: {source.exclude} names none of the clips. Put an id on each line, like {store.column('id')[0]}.")
    return store


def _read_all(reader: Reader, skip_bad: bool) -> Generator[Chunk, None, None]:
    """Chunks in the order of the parts, with only a few in memory at a time."""
    work = sum(part.size + BYTES_PER_PART for part in reader.parts)
    workers = min(usable_cores(), work // BYTES_PER_WORKER)
    if workers < 2:
        yield from (_read(reader, parts, skip_bad) for parts in _chunked(reader.parts))
        return
    light = copy.copy(reader)
    light.parts = []  # each task brings its own
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)
    try:
        running: deque[Future[Chunk]] = deque()
        for parts in _chunked(reader.parts):
            running.append(pool.submit(_read, light, parts, skip_bad))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)


def _chunked(parts: list[Part]) -> Iterator[list[Part]]:
    size = max(1, min(CHUNK_PARTS, CHUNK_BYTES * len(parts) // (1 + sum(part.size for part in parts))))
    return (parts[start : start + size] for start in range(0, len(parts), size))


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _read(reader: Reader, parts: list[Part], skip_bad: bool) -> Chunk:
    found: list[Clip | Skipped] = []
    for part in parts:
        try:
            found += _read_part(reader, part)
        except (Damaged, OSError) as error:
            if not skip_bad:
                raise HarnessError(
                    f"{error}\nReplace the file, or leave damaged files out with --skip-bad "
                    "(in a study, `skip_bad: true` beside the dataset's source)."
                ) from None
            found.append(Skipped(part.name, "damaged", str(error)))
    clips = [entry for entry in found if isinstance(entry, Clip)]
    skipped = [entry for entry in found if isinstance(entry, Skipped)]
    return Chunk(len(parts), *encode(clips, reader.classes, reader.splits), skipped)


def _read_part(reader: Reader, part: Part) -> list[Clip | Skipped]:
    def screened(clip: Clip) -> Clip | Skipped:
        if clip.id in reader.excluded:
            return Skipped(clip.id, "excluded", "on the list of clips to leave out")
        points = drop_empty(clip.points)
        return replace(clip, points=points) if points.size else Skipped(clip.id, "empty", "no skeleton")

    if part.name in reader.excluded:
        return [Skipped(part.name, "excluded", "on the list of clips to leave out")]
    if part.size > MAX_FILE_BYTES:
        raise Damaged(part, f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for one file")
    return [screened(entry) if isinstance(entry, Clip) else entry for entry in reader.read(part)]
