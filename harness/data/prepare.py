"""Reads a source and streams its clips into a store."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from rich.progress import MofNCompleteColumn, Progress

from harness.data.gathering import Gathered
from harness.data.screening import Found, screened
from harness.data.store import FILE, Manifest, Origin, Rows, Store, encode, writing
from harness.data.workers import read_all
from harness.errors import HarnessError
from harness.files import Location, atomic
from harness.fingerprints import code_fingerprint, digest
from harness.layouts import find_layout
from harness.locks import sole_writer
from harness.machine import scratch_file
from harness.readers import reader_for
from harness.readers.base import Clip, Options, Reader, Skipped
from harness.readers.parts import Part
from harness.terminal import say, stderr

READING_CODE = ("readers", "skeleton.py", "layouts.py", "data/gathering.py", "data/screening.py", "data/splits.py")

T = TypeVar("T")
Chunk = tuple[Rows, list[Skipped]]


@dataclass(frozen=True)
class Source:
    format: str
    source: str
    exclude: Path | None = None
    skip_bad: bool = False
    layout: str | None = None
    people: int | None = None
    third: Literal["z", "score"] | None = None

    @property
    def location(self) -> str:
        is_path = reader_for(self.format).reads_files
        return str(Path(self.source).expanduser().resolve()) if is_path else self.source

    def open(self) -> Reader:
        layout = find_layout(self.layout) if self.layout else None
        return reader_for(self.format)(self.source, Options(self.exclude, layout, self.people, self.third))

    def origin(self, reader: Reader) -> Origin:
        files = [(part.name, part.size, part.stamp) for part in reader.parts + reader.side_files]
        reading = [reader.layout.model_dump_json(), reader.people, reader.planar, code_fingerprint(READING_CODE)]
        stamp = digest([self.format, files, reading])
        return Origin(format=self.format, source=self.source, location=self.location, stamp=stamp[:16])

    def is_origin_of(self, origin: Origin) -> bool:
        """A relative path still counts after the whole project has moved."""
        return origin.format == self.format and (origin.source == self.source or origin.location == self.location)

    def is_prepared(self, reader: Reader, store: Store) -> bool:
        lacks_damaged = any(skipped.kind == "damaged" for skipped in store.manifest.skipped)
        return store.manifest.origin.stamp == self.origin(reader).stamp and (self.skip_bad or not lacks_damaged)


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
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with (
            Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar,
            _contents(source, reader, bar) as (manifest, chunks),
            atomic(folder / FILE) as partial,
            writing(partial, manifest) as writer,
        ):
            skipped = list(reader.skipped)
            for rows, left_out in chunks:
                writer.add(rows)
                skipped += left_out
            if not writer.rows:
                examples = "".join(f"\n  {entry.id}: {entry.reason}" for entry in skipped[-3:])
                examples += "\nA joint with a score of 0 counts as missing." * any(s.kind == "empty" for s in skipped)
                raise HarnessError(f"{source.source} has no usable clip.{examples}")
            writer.finish(skipped)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(s.kind for s in skipped).items())
    say(f"Stored {writer.rows:,} clips." + (f" Left out: {kinds}; harness inspect lists them." * bool(kinds)))
    store = Store(folder)
    if source.exclude and not any(entry.kind == "excluded" for entry in skipped):
        say(f"Note: {source.exclude} names none of the clips. Put an id on each line, like {store.column('id')[0]}.")
    return store


@contextmanager
def _contents(source: Source, reader: Reader, bar: Progress) -> Iterator[tuple[Manifest, Iterable[Chunk]]]:
    facts = {"origin": source.origin(reader), "layout": reader.layout, "planar": reader.planar}
    task = bar.add_task("Reading", total=None if reader.is_one_stream else len(reader.parts))

    def followed(chunks: Iterable[tuple[int, T]]) -> Iterator[T]:
        for count, chunk in chunks:
            bar.advance(task, count)
            yield chunk

    if reader.is_benchmark:
        with closing(read_all(functools.partial(_encoded, skip_bad=source.skip_bad), reader)) as chunks:
            yield (
                Manifest.model_validate(facts | {"classes": reader.classes, "splits": reader.splits}),
                followed(chunks),
            )
        return
    with (
        scratch_file() as spool,
        closing(read_all(functools.partial(_listed, skip_bad=source.skip_bad), reader)) as lists,
    ):
        one_stream = ((1, [entry]) for entry in screened(reader, reader.parts, source.skip_bad))
        entries = itertools.chain.from_iterable(followed(one_stream if reader.is_one_stream else lists))
        found = Gathered(entries, reader.classes, source.skip_bad, spool)
        manifest = Manifest.model_validate(facts | {"classes": found.classes, "splits": dict.fromkeys(found.splits)})
        rows = (encode(clips, found.classes, found.splits, reader.planar) for clips in found.batches())
        nothing = encode([], found.classes, found.splits, reader.planar)
        yield manifest, itertools.chain([(nothing, found.skipped)], ((some, []) for some in rows))


def _listed(reader: Reader, parts: list[Part], skip_bad: bool) -> list[Clip | Found | Skipped]:
    return list(screened(reader, parts, skip_bad))


def _encoded(reader: Reader, parts: list[Part], skip_bad: bool) -> Chunk:
    found = _listed(reader, parts, skip_bad)
    clips = [entry for entry in found if isinstance(entry, Clip)]
    return encode(clips, reader.classes, reader.splits, reader.planar), [e for e in found if isinstance(e, Skipped)]
