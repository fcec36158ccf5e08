"""Gathers the rows of CSV files into recordings. Rows go to a temporary file, and only their keys stay in memory."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.base import PIECE, Piece, Recording, Skipped
from harness.readers.csv_file import Block
from harness.readers.csv_people import could_be_ranks, counted_frames, slots_of
from harness.readers.matching import in_steady_slots
from harness.readers.own import MAX_VALUE, SIDES, cleaned, from_folders, natural, plain_text
from harness.skeleton import Layout

WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0{0,2}|[.,]0{4,})?")  # 1,000 could be a thousand
KEY = np.dtype([("clip", "i4"), ("frame", "i8"), ("person", "i4"), ("file", "i4"), ("line", "i4"), ("row", "i8")])


class Rows:
    def __init__(self, spool: IO[bytes], layout: Layout, planar: bool, paths: list[Path]) -> None:
        self.spool = spool
        self.layout = layout
        self.planar = planar
        self.paths = paths
        self.shape = (len(layout.joints), 3 if planar else 4)
        self.without_frames: set[int] = set()  # the files that have no column of frames
        self.keys: list[NDArray[Any]] = []
        self.count = 0
        self.clips: dict[str, int] = {}
        self.people: dict[str, int] = {}
        self.facts: dict[tuple[int, str], str] = {}  # each clip's label, subject and split
        self.mistakes: dict[int, str] = {}  # by clip

    def add(self, block: Block, places: list[int], names: list[str], file: int, file_name: str) -> None:
        count, path = len(block.lines), self.paths[file]
        columns = {name: _Column(array) for name, array in block.texts.items()}
        filled = np.asarray(~np.isnan(block.values).all(axis=1))
        filled[list(block.mistakes)] = True
        for name in {"clip", "frame"} & columns.keys():
            if (unnamed := filled & columns[name].is_empty).any():
                raise Damaged(path, f"its {name} is empty", block.lines[unnamed][0])
        # A row without joints still counts as a frame, if it says where it belongs.
        placing = columns.keys() & {"clip", "frame"} or columns.keys() & {"person"}
        used = filled
        if placing:
            used = filled | np.logical_and.reduce([~columns[name].is_empty for name in placing])
        keys = np.zeros(count, KEY)
        keys["file"] = file
        keys["line"] = block.lines
        keys["clip"] = columns.get("clip", _Column.constant(file_name, count)).numbered(self.clips)
        keys["person"] = (
            columns.get("person", _Column.constant("", count)).without_leading_zeros().numbered(self.people)
        )
        mistakes = block.mistakes
        if "frame" in columns:
            keys["frame"], valid = columns["frame"].whole_numbers()
            mistakes |= {
                row: f"the frame '{columns['frame'][row]:.40}' is no whole number"
                for row in np.flatnonzero(used & ~valid).tolist()
            }
        else:
            self.without_frames.add(file)
        for row, column in np.argwhere(np.abs(block.values) > MAX_VALUE)[::-1]:
            mistakes[row] = f"{block.values[row, column]:g} in the column {names[column]} is out of range"
        for row in sorted(mistakes):
            self._fault(keys[row], mistakes[row])
        self._note_facts(columns, keys, np.flatnonzero(used), file_name)
        values = np.full((count, np.prod(self.shape)), np.nan, np.float32)
        values[:, places] = block.values.clip(-MAX_VALUE, MAX_VALUE)
        keys = keys[used]
        keys["row"] = self.count + np.arange(len(keys))
        self.count += len(keys)
        self.keys.append(keys)
        self.spool.write(values[used].data)

    def _note_facts(
        self, columns: dict[str, "_Column"], keys: NDArray[Any], rows: NDArray[Any], file_name: str
    ) -> None:
        """A fact need only stand on one of its clip's rows. Folders stand in for columns that are not there."""
        label, sides = from_folders(file_name)
        defaults = {"label": label, "subject": None, "split": sides.get("default")}
        for fact, default in defaults.items():
            column = columns.get(fact) or _Column.constant(default or "", len(keys))
            pairs = keys["clip"][rows].astype(np.int64) << 32 | column.codes[rows]
            for row in rows[np.sort(np.unique(pairs, return_index=True)[1])]:
                if not (value := column[row]):
                    continue
                if fact == "split" and not (value := SIDES.get(value.lower(), "")):
                    self._fault(keys[row], f"the split '{column[row]:.40}' is none of train, val and test")
                elif (first := self.facts.setdefault((keys["clip"][row], fact), value)) != value:
                    if fact == "subject" and natural(first) == natural(value):
                        continue
                    # No obstacle to predicting: a long recording may well be labelled frame by frame.
                    clash = self._at(keys[row], f"its {fact} is '{value}' here, and '{first}' on an earlier row")
                    self.facts.setdefault((keys["clip"][row], "clash"), clash)

    def _at(self, key: Any, cause: str) -> str:
        return str(Damaged(self.paths[key["file"]], cause, key["line"]))

    def _fault(self, key: Any, cause: str) -> None:
        self.mistakes.setdefault(key["clip"], self._at(key, cause))

    def forget(self, file: int) -> None:
        self.keys = [keys for keys in self.keys if not (keys["file"] == file).any()]

    def recordings(self) -> Iterator[Recording | Skipped]:
        """Yield each clip, once all the files have been added."""
        keys = np.concatenate([np.zeros(0, KEY), *self.keys])
        self.keys.clear()
        if not len(keys):
            return
        people = sorted(self.people, key=natural)
        keys["person"] = np.argsort([self.people[name] for name in people])[keys["person"]]
        keys = keys[np.argsort(keys["clip"], kind="stable")]
        names = list(self.clips)
        for own in np.split(keys, np.flatnonzero(np.diff(keys["clip"])) + 1):
            yield self._recording(names[own["clip"][0]], own, people)

    def _recording(self, name: str, keys: NDArray[Any], people: list[str]) -> Recording | Skipped:
        clip = keys["clip"][0]
        if not self.without_frames.isdisjoint(np.unique(keys["file"]).tolist()):
            self._count_frames(keys)
        keys = keys[np.lexsort([keys["person"], keys["frame"]])]
        self._check_repeats(keys)
        if clip in self.mistakes:
            return Skipped(name, "damaged", f"{self.mistakes[clip]} (clip {name})")
        side = self.facts.get((clip, "split"))
        return Recording(
            name,
            self._pieces(keys, people, f"{self.paths[keys['file'][0]]}, clip {name}"),
            label=self.facts.get((clip, "label")),
            sides={"default": side} if side else {},
            subject=self.facts.get((clip, "subject")),
            clash=self.facts.get((clip, "clash")),
        )

    def _count_frames(self, keys: NDArray[Any]) -> None:
        """Fill in the frames of a clip that has no column for them. Its rows are in the order of the file."""
        if keys["file"][0] != keys["file"][-1]:
            other = self.paths[keys["file"][0]]
            self._fault(keys[-1], f"its clip is also in {other}. Add a `frame` column, or rename one of the clips")
        elif (frames := counted_frames(keys["person"])) is None:
            self._fault(keys[0], "it is not clear which rows of its people belong together. Add a `frame` column")
        else:
            keys["frame"] = frames

    def _check_repeats(self, keys: NDArray[Any]) -> None:
        repeats = np.flatnonzero((np.diff(keys["frame"]) == 0) & (np.diff(keys["person"]) == 0))
        if not repeats.size:
            return
        first, again = keys[repeats[0]], keys[repeats[0] + 1]
        other = f"line {first['line']}"
        if first["file"] != again["file"]:
            other = f"{self.paths[first['file']]}, {other}"
        hint = "If it is another clip or person, name the columns that say so `clip` and `person`"
        self._fault(again, f"it has the same clip, frame and person as {other}. {hint}")

    def _pieces(self, keys: NDArray[Any], people: list[str], where: str) -> Iterator[Piece]:
        slots = slots_of(keys["frame"], keys["person"], where)
        read = functools.partial(self._pieces_in_slots, keys, slots, where)
        if slots.any() and could_be_ranks(keys["frame"], keys["person"], people):
            yield from in_steady_slots(read, len(self.layout.joints), self.planar)
        else:
            yield from read()

    def _pieces_in_slots(self, keys: NDArray[Any], slots: NDArray[np.int64], where: str) -> Iterator[Piece]:
        self.spool.flush()
        starts = np.flatnonzero(np.diff(keys["frame"], prepend=keys["frame"][0] - 1))
        cuts = starts[PIECE::PIECE]
        people = slots.max() + 1
        for own, own_slots in zip(np.split(keys, cuts), np.split(slots, cuts), strict=True):
            frames, at = np.unique(own["frame"], return_inverse=True)
            values = np.full((people, len(frames), *self.shape), np.nan, np.float32)
            # Mapped anew for each piece, so that the pages of a long recording do not pile up.
            spooled = np.memmap(self.spool, np.float32, "r", shape=(self.count, *self.shape))
            values[own_slots, at] = spooled[own["row"]]
            yield Piece(frames, cleaned(values, self.planar, where, layout=self.layout))


class _Column:
    """Text, in which each distinct value is handled once."""

    def __init__(self, array: Any) -> None:
        encoded = array.dictionary_encode()
        self.codes: NDArray[np.int32] = encoded.indices.to_numpy()
        self.values = [re.sub(r"^(\d+)[.,]0$", r"\1", plain_text(value)) for value in encoded.dictionary.to_pylist()]

    @classmethod
    def constant(cls, value: str, count: int) -> "_Column":
        made = cls.__new__(cls)
        made.codes, made.values = np.zeros(count, np.int32), [value]
        return made

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]]

    @property
    def is_empty(self) -> NDArray[np.bool_]:
        return np.array([not value for value in self.values], bool)[self.codes]

    def without_leading_zeros(self) -> Self:
        """Make `01` and `1` the same."""
        self.values = [re.sub(r"(?<![0-9])0+(?=[0-9])", "", value) for value in self.values]
        return self

    def numbered(self, numbers: dict[str, int]) -> NDArray[np.int32]:
        return np.array([numbers.setdefault(value, len(numbers)) for value in self.values], np.int32)[self.codes]

    def whole_numbers(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """As 7, 7.0 or 7,00; and which rows are such."""
        found = [WHOLE.fullmatch(value) for value in self.values]
        numbers = np.array([int(match[1]) if match else 0 for match in found], np.int64)
        return numbers[self.codes], np.array([bool(match) for match in found], bool)[self.codes]
