"""Gathers the rows of CSV files into recordings. Rows go to a temporary file, and only their keys stay in memory."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.base import PIECE, Piece, Recording, Skipped
from harness.readers.csv_file import Block
from harness.readers.own import (
    MAX_PEOPLE,
    MAX_VALUE,
    SIDES,
    cleaned,
    from_folders,
    natural,
    plain_text,
)

WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0{0,2}|[.,]0{4,})?")  # 1,000 could be a thousand
KEY = np.dtype([("clip", "i4"), ("frame", "i8"), ("person", "i4"), ("file", "i4"), ("line", "i4"), ("row", "i8")])


class Rows:
    def __init__(self, spool: IO[bytes], joints: int, planar: bool, paths: list[Path]) -> None:
        self.spool, self.planar, self.paths = spool, planar, paths
        self.shape = (joints, 3 if planar else 4)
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
        used = filled | np.logical_and.reduce(
            [~columns[n].is_empty for n in ("clip", "frame") if n in columns] or [filled]
        )
        keys = np.zeros(count, KEY)
        keys["file"], keys["line"], keys["frame"] = file, block.lines, block.lines
        keys["clip"] = columns.get("clip", _Column.constant(file_name, count)).numbered(self.clips)
        keys["person"] = columns.get("person", _Column.constant("", count)).numbered(self.people)
        mistakes = block.mistakes
        if "frame" in columns:
            keys["frame"], valid = columns["frame"].whole_numbers()
            mistakes |= {
                row: f"the frame '{columns['frame'][row]:.40}' is no whole number"
                for row in np.flatnonzero(used & ~valid).tolist()
            }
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
        keys, names = np.concatenate([np.zeros(0, KEY), *self.keys]), list(self.clips)
        self.keys.clear()
        keys["person"] = np.argsort([self.people[name] for name in sorted(self.people, key=natural)])[keys["person"]]
        keys = keys[np.lexsort([keys["person"], keys["frame"], keys["clip"]])]
        for own in np.split(keys, np.flatnonzero(np.diff(keys["clip"])) + 1) if len(keys) else ():
            clip = own["clip"][0]
            if (twice := np.flatnonzero((np.diff(own["frame"]) == 0) & (np.diff(own["person"]) == 0))).size:
                first, again = own[twice[0]], own[twice[0] + 1]
                other = f"{self.paths[first['file']]}, " * int(first["file"] != again["file"]) + f"line {first['line']}"
                hint = ". If it is another clip or person, name the columns that say so `clip` and `person`"
                self._fault(again, f"it has the same clip, frame and person as {other}{hint}")
            if clip in self.mistakes:
                yield Skipped(names[clip], "damaged", f"{self.mistakes[clip]} (clip {names[clip]})")
                continue
            label, subject, side, clash = (
                self.facts.get((clip, fact)) for fact in ("label", "subject", "split", "clash")
            )
            pieces = self._pieces(own, f"{self.paths[own['file'][0]]}, clip {names[clip]}")
            yield Recording(names[clip], pieces, label, {"default": side} if side else {}, subject, clash)

    def _pieces(self, keys: NDArray[Any], where: str) -> Iterator[Piece]:
        starts = np.flatnonzero(np.diff(keys["frame"], prepend=keys["frame"][0] - 1))
        keys["person"] = _slots(keys, where)
        people = keys["person"].max() + 1
        self.spool.flush()
        for own in np.split(keys, starts[PIECE::PIECE]):
            frames, at = np.unique(own["frame"], return_inverse=True)
            values = np.full((people, len(frames), *self.shape), np.nan, np.float32)
            # Mapped anew for each piece, so that the pages of a long recording do not pile up.
            spooled = np.memmap(self.spool, np.float32, "r", shape=(self.count, *self.shape))
            values[own["person"], at] = spooled[own["row"]]
            yield Piece(frames, cleaned(values, self.planar, where))


def _slots(keys: NDArray[Any], where: str) -> NDArray[np.int64]:
    """Each row's place among the people. A tracker that loses someone gives a new id, so ids that never meet share."""
    ids, first, person = np.unique(keys["person"], return_index=True, return_inverse=True)
    last = np.zeros(len(ids), np.int64)
    np.maximum.at(last, person, np.arange(len(keys)))
    slots, busy_until = np.zeros(len(ids), np.int64), list[int]()
    for one in np.argsort(first):
        start = keys["frame"][first[one]]
        slots[one] = slot = next((at for at, end in enumerate(busy_until) if end < start), len(busy_until))
        if slot == MAX_PEOPLE:
            raise Damaged(where, f"it has more than {MAX_PEOPLE} people at once, which is the limit")
        busy_until[slot : slot + 1] = [keys["frame"][last[one]]]
    by_lowest_id = np.unique(slots, return_index=True)[1].argsort().argsort()
    return by_lowest_id[slots][person]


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

    def numbered(self, numbers: dict[str, int]) -> NDArray[np.int32]:
        return np.array([numbers.setdefault(value, len(numbers)) for value in self.values], np.int32)[self.codes]

    def whole_numbers(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """As 7, 7.0 or 7,00; and which rows are such."""
        found = [WHOLE.fullmatch(value) for value in self.values]
        numbers = np.array([int(match[1]) if match else 0 for match in found], np.int64)
        return numbers[self.codes], np.array([bool(match) for match in found], bool)[self.codes]
