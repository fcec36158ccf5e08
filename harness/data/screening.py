"""Which of a part's clips go into a store. The others are refused, or skipped with their reason."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from harness.errors import Damaged, HarnessError
from harness.readers.base import Clip, Points, Reader, Recording, Skipped
from harness.readers.parts import Part, require_small
from harness.readers.tidying import extents, joined, tidied


class Found(NamedTuple):
    """A recording that has been read, and that awaits its class index and its split."""

    recording: Recording  # without its pieces
    points: Points
    digest: bytes
    span: float  # of its largest pose
    travel: float  # the span of the whole clip


def screened(reader: Reader, parts: list[Part], skip_bad: bool) -> Iterator[Clip | Found | Skipped]:
    for part in parts:
        for entry in _read(reader, part):
            yield require_sound(entry, skip_bad) if isinstance(entry, Skipped) else entry


def require_sound(skipped: Skipped, skip_bad: bool) -> Skipped:
    if skipped.kind == "damaged" and not skip_bad:
        raise HarnessError(
            f"{skipped.reason}\nFix or replace it, or leave out what is damaged with --skip-bad "
            "(in a study, `skip_bad: true` beside the dataset's source)."
        )
    return skipped


def _read(reader: Reader, part: Part) -> Iterator[Clip | Found | Skipped]:
    if part.name in reader.excluded:
        yield _excluded(part.name)
        return
    try:
        entries = reader.read(part if reader.is_one_stream else require_small(part))
        # A file's clips count only if all of it is sound, unless it is too large to hold them back.
        for entry in entries if reader.is_one_stream else list(entries):
            if entry.id in reader.excluded:
                yield _excluded(entry.id)
            else:
                yield entry if isinstance(entry, Skipped) else _screen(reader, entry, part)
    except (Damaged, OSError) as error:
        if reader.is_one_stream:  # no part of the rest could be trusted
            raise
        yield Skipped(part.name, "damaged", str(error))


def _excluded(id: str) -> Skipped:
    return Skipped(id, "excluded", "on the list of clips to leave out")


def _screen(reader: Reader, entry: Clip | Recording, part: Part) -> Clip | Found | Skipped:
    where = f"{part.path}, clip {entry.id}" if reader.is_one_stream else part.path
    try:
        whole = entry.points if isinstance(entry, Clip) else joined(entry.pieces, where).points
    except Damaged as error:
        return Skipped(entry.id, "damaged", str(error))
    points = tidied(whole, reader.people, reader.planar)
    if not points.size:
        return Skipped(entry.id, "empty", "no skeleton")
    if isinstance(entry, Clip):
        return replace(entry, points=points)
    if entry.clash or entry.label is None:
        return Skipped(entry.id, "damaged", entry.clash or f"{where}: it has no label. Expected {reader.expected}.")
    digest = hashlib.sha256(points.tobytes()).digest()
    return Found(replace(entry, pieces=()), points, digest, *extents(points, reader.planar))
