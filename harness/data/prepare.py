"""Reads a source and streams its clips into a store."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from rich.progress import MofNCompleteColumn, Progress

from harness.data.gathering import Gathered
from harness.data.screening import Found, screened
from harness.data.store import FILE, Manifest, Origin, Rows, Store, encode, writing
from harness.data.workers import read_all
from harness.errors import HarnessError
from harness.files import Location, atomic, move_file
from harness.fingerprints import code_fingerprint, digest
from harness.layouts import find_layout
from harness.locks import sole_writer
from harness.machine import scratch_file
from harness.readers import reader_for
from harness.readers.base import Clip, Options, Reader, Skipped
from harness.readers.parts import Part
from harness.terminal import say, stderr

READING_CODE = (
    "readers",
    "skeleton.py",
    "layouts.py",
    "data/gathering.py",
    "data/screening.py",
    "data/splits.py",
    "data/subjects.py",
)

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
        layout = reader.layout.model_dump_json(exclude={"name"})
        reading = [layout, reader.people, reader.planar, code_fingerprint(READING_CODE)]
        stamp = digest([self.format, files, reading])
        return Origin(format=self.format, source=self.source, location=self.location, stamp=stamp[:16])

    def is_origin_of(self, store: Store) -> bool:
        """Say whether a store was made from this source."""
        origin = store.manifest.origin
        if origin.format != self.format:
            return False
        if origin.location == self.location:
            return True
        if origin.source != self.source:
            return False
        # The same relative path leads elsewhere now. Either the project has moved, or it was copied with its store,
        # or this is another project.
        has_moved = not Path(origin.location).parent.exists()
        holds_store = isinstance(store.folder, Path) and store.folder.resolve().is_relative_to(Path.cwd())
        return has_moved or holds_store

    def is_prepared(self, reader: Reader, store: Store) -> bool:
        lacks_damaged = any(skipped.kind == "damaged" for skipped in store.manifest.skipped)
        return store.manifest.origin.stamp == self.origin(reader).stamp and (self.skip_bad or not lacks_damaged)


def prepare(source: Source, folder: Location, reader: Reader | None = None, output: Location | None = None) -> Store:
    """Make the store, unless it is up to date. An earlier store stays in place until the new one is whole.

    A store of another source is refused. If the folder is a study's own, `output` names that study's output, and
    such a store moves to `replaced` there.
    """
    reader = reader or source.open()
    with sole_writer(folder):
        kept_in = None
        if (folder / FILE).is_file():
            earlier = Store(folder)
            if source.is_prepared(reader, earlier):
                return earlier
            if not source.is_origin_of(earlier):
                kept_in = _place_to_keep(earlier, output)
            _keep_layout_name(reader, earlier)

        say(f"Preparing {reader.title} in {folder}")
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with (
            Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar,
            _contents(source, reader, bar) as (manifest, chunks),
            atomic(folder / FILE) as partial,
        ):
            _write_store(partial, manifest, chunks, reader.skipped)
            if kept_in is not None:
                move_file(folder / FILE, kept_in / FILE)
                say(f"The store of the earlier source is now in {kept_in}")
    store = Store(folder)
    _summarise(store, source)
    return store


def _place_to_keep(store: Store, output: Location | None) -> Location:
    """Choose where another source's store is to go, or refuse. Its raw files may be gone, so it is never deleted."""
    if output is None:
        origin = store.manifest.origin
        raise HarnessError(
            f"{store.folder} is a store of {origin.format} data from {origin.location}, so it was left as it is. "
            "Choose another folder, or delete it first."
        )
    return output / "replaced" / f"{store.folder.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"


def _keep_layout_name(reader: Reader, earlier: Store) -> None:
    """Keep the name under which the same skeleton was prepared before.

    The name is part of the store's fingerprint, and renaming a layout's file must not make trials train again.
    """
    renamed = reader.layout.model_copy(update={"name": earlier.manifest.layout.name})
    if renamed == earlier.manifest.layout:
        reader.layout = renamed


def _write_store(path: Path, manifest: Manifest, chunks: Iterable[Chunk], skipped: list[Skipped]) -> None:
    skipped = list(skipped)
    with writing(path, manifest) as writer:
        for rows, left_out in chunks:
            writer.add(rows)
            skipped += left_out
        if not writer.rows:
            lines = [f"{manifest.origin.source} has no usable clip."]
            lines += [f"  {entry.id}: {entry.reason}" for entry in skipped[-3:]]
            if any(entry.kind == "empty" for entry in skipped):
                lines.append("A joint with a score of 0 counts as missing.")
            raise HarnessError("\n".join(lines))
        writer.finish(skipped)


def _summarise(store: Store, source: Source) -> None:
    left_out = Counter(entry.kind for entry in store.manifest.skipped)
    summary = f"Stored {len(store.index):,} clips."
    if left_out:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in left_out.items())
        summary += f" Left out: {kinds}; harness inspect lists them."
    say(summary)
    if source.exclude and "excluded" not in left_out:
        say(f"Note: {source.exclude} names none of the clips. Put an id on each line, like {store.column('id')[0]}.")


@contextmanager
def _contents(source: Source, reader: Reader, bar: Progress) -> Iterator[tuple[Manifest, Iterable[Chunk]]]:
    """Yield the new store's manifest, and its clips as they are read."""
    facts = {"origin": source.origin(reader), "layout": reader.layout, "planar": reader.planar}
    task = bar.add_task("Reading", total=None if reader.is_one_stream else len(reader.parts))

    def followed[T](chunks: Iterable[tuple[int, T]]) -> Iterator[T]:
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
        facts |= {"classes": found.classes, "splits": dict.fromkeys(found.splits), "split_methods": found.methods}
        manifest = Manifest.model_validate(facts)
        rows = (encode(clips, found.classes, found.splits, reader.planar) for clips in found.batches())
        nothing = encode([], found.classes, found.splits, reader.planar)
        yield manifest, itertools.chain([(nothing, found.skipped)], ((some, []) for some in rows))


def _listed(reader: Reader, parts: list[Part], skip_bad: bool) -> list[Clip | Found | Skipped]:
    return list(screened(reader, parts, skip_bad))


def _encoded(reader: Reader, parts: list[Part], skip_bad: bool) -> Chunk:
    found = _listed(reader, parts, skip_bad)
    clips = [entry for entry in found if isinstance(entry, Clip)]
    return encode(clips, reader.classes, reader.splits, reader.planar), [e for e in found if isinstance(e, Skipped)]
