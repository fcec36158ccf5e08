"""CSV files with a row for each person and frame, in any order."""

import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS, describe_count
from harness.machine import scratch_file
from harness.readers.base import Recording, Skipped
from harness.readers.csv_columns import Header
from harness.readers.csv_file import read_blocks, read_header
from harness.readers.csv_rows import Rows
from harness.readers.own import NeedsLayout, OwnReader
from harness.readers.parts import Part
from harness.readers.third_channel import HIGHEST_PERCENTAGE
from harness.skeleton import Layout, squeezed_name

LISTED = 10

log = logging.getLogger(__name__)


class Csv(OwnReader):
    title = "CSV"
    suffixes = (".csv", ".tsv")
    expected = "a CSV file, or a folder of them, with the columns clip, frame, label, <joint>_x, <joint>_y and so on"
    is_one_stream = True

    def discover(self) -> None:
        """A clip may be spread over the files, so together they are one part."""
        self.side_files += (files := self.files())
        self._files = files
        if not files:
            return None
        self.parts = [Part(self.source.stem, self.source, 0, 0)]
        for file in files:
            with suppress(Damaged):  # it is named when its turn comes
                return self._settle(read_header(file.path), file)
        return self._settle(read_header(files[0].path), files[0])

    def _settle(self, header: Header, file: Part) -> None:
        names = set(map(squeezed_name, header.joints))
        own = next((one for one in LAYOUTS.values() if set(map(squeezed_name, one.joints)) == names), None)
        if not (layout := self.options.layout or own):
            raise NeedsLayout(
                f"The joints of {file} ({', '.join(list(header.joints)[:4])}, ...) are not those of a built-in layout. "
                "Give --layout (in a study, `layout:`) a file with each joint's parent. `harness init` can draft it.",
                _in_numbered_order(header) or list(header.joints),
                named=not _in_numbered_order(header),
            )
        self.layout, columns = layout, _columns(header, layout)
        if lacking := [joint for joint, found in columns.items() if not found]:
            raise HarnessError(
                f"{file} has {own or describe_count(len(names))}, and {self.options.expecting} is {layout}. "
                f"It has no columns for {', '.join(lacking[:5])}{', ...' if len(lacking) > 5 else ''}."
            )
        self.planar = not any("z" in found for found in columns.values())
        self.has_scores = any("score" in found for found in columns.values())
        used = {*header.texts.values(), *(at for found in columns.values() for at in found.values())}
        self._unused = [name for at, name in enumerate(header.names) if name and at not in used]
        self._absent = [key for key in ("frame", "person", "subject") if key not in header.texts]

    def read(self, part: Part) -> Iterator[Recording | Skipped]:
        if self._unused:
            absent = f" There is none for {' or '.join(self._absent)}." if self._absent else ""
            log.warning(f"These columns are not used: {', '.join(self._unused[:LISTED])}.{absent}")
        with scratch_file() as spool:
            rows = Rows(spool, self.layout, self.planar, [file.path for file in self._files])
            for number, file in enumerate(self._files):
                try:
                    self._add(rows, number, file)
                except Damaged as error:
                    rows.forget(number)
                    yield Skipped(file.name, "damaged", str(error))
            yield from rows.recordings()

    def _add(self, rows: Rows, number: int, file: Part) -> None:
        header = read_header(file.path)
        _refuse_unknown_scores(file, header, self.planar)
        columns = {}
        axes = "xy" if self.planar else "xyz"
        for slot, (joint, found) in enumerate(_columns(header, self.layout).items()):
            if set(found) - {"score"} != set(axes):
                raise Damaged(
                    file, f"it needs exactly the columns {', '.join(f'{joint}_{a}' for a in axes)}", header.line
                )
            for at, channel in enumerate((*axes, "score")):
                if channel in found:
                    columns[f"{joint}_{channel}"] = (found[channel], slot * (len(axes) + 1) + at)
        wanted, places = map(list, zip(*columns.values(), strict=True))
        for block in read_blocks(file.path, header, wanted, list(columns)):
            rows.add(block, places, list(columns), number, file.name)


def _refuse_unknown_scores(file: Part, header: Header, planar: bool) -> None:
    """Refuse a column that is named after a joint and holds what could be confidences, rather than drop it."""
    if not header.unknown:
        return
    some_x = next(iter(next(iter(header.joints.values())).values()))
    columns = [some_x, *header.unknown]  # a coordinate comes first, by which repeats of the header are known
    names = [header.names[column] for column in columns]
    highest = HIGHEST_PERCENTAGE if planar else 1
    for block in itertools.islice(read_blocks(file.path, header, columns, names), 1):
        for name, values in zip(names[1:], block.values.T[1:], strict=True):
            numbers = values[~np.isnan(values)]
            if numbers.any() and numbers.min() >= 0 and numbers.max() <= highest:
                raise Damaged(
                    file,
                    f"the column {name} could be its joint's confidence. If so, name such columns <joint>_score; "
                    "if not, remove them",
                    header.line,
                )


def _in_numbered_order(header: Header) -> list[str]:
    """The joints, if they are only numbered, as landmark_0 and landmark_1 are."""
    found = [re.fullmatch(r"(\D*)(\d{1,9})", joint) for joint in header.joints]
    numbers = {match[0]: int(match[2]) for match in found if match and found[0] and match[1] == found[0][1]}
    return sorted(numbers, key=numbers.__getitem__) if len(numbers) == len(found) else []


def _columns(header: Header, layout: Layout) -> dict[str, dict[str, int]]:
    """Those of each of the layout's joints, by name; or by position, if the file only numbers as many."""
    by_name = {squeezed_name(joint): columns for joint, columns in header.joints.items()}
    found = {joint: by_name.get(squeezed_name(joint), {}) for joint in layout.joints}
    if not all(found.values()) and len(numbered := _in_numbered_order(header)) == len(found):
        return {joint: header.joints[name] for joint, name in zip(found, numbered, strict=True)}
    return found
