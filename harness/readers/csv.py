"""CSV files with a row for each person and frame, in any order."""

from collections.abc import Iterator
from contextlib import suppress

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS, describe_count
from harness.machine import scratch_file
from harness.readers.base import Part, Recording, Skipped
from harness.readers.csv_file import Header, read_blocks, read_header
from harness.readers.csv_rows import Rows
from harness.readers.own import (
    NeedsLayout,
    OwnReader,
)
from harness.skeleton import plain_name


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
        names = set(header.joints)
        own = next((one for one in LAYOUTS.values() if set(one.joints) == names), None)
        if not (layout := self.options.layout or own):
            raise NeedsLayout(
                f"The joints of {file} ({', '.join(list(header.joints)[:4])}, ...) are not those of a built-in layout. "
                "Give --layout (in a study, `layout:`) a file with each joint's parent. `harness init` can draft it.",
                list(header.joints),
                named=True,
            )
        self.layout = layout
        if lacking := [joint for joint in layout.joints if plain_name(joint) not in names]:
            raise HarnessError(
                f"{file} has {own or describe_count(len(names))}, and {self.options.expecting} is {layout}. "
                f"It has no columns for {', '.join(lacking[:5])}{', ...' * (len(lacking) > 5)}."
            )
        self.planar = not any("z" in header.joints[plain_name(joint)] for joint in layout.joints)

    def read(self, part: Part) -> Iterator[Recording | Skipped]:
        with scratch_file() as spool:
            rows = Rows(spool, len(self.layout.joints), self.planar, [file.path for file in self._files])
            for number, file in enumerate(self._files):
                try:
                    self._add(rows, number, file)
                except Damaged as error:
                    rows.forget(number)
                    yield Skipped(file.name, "damaged", str(error))
            yield from rows.recordings()

    def _add(self, rows: Rows, number: int, file: Part) -> None:
        header, columns = read_header(file.path), {}
        axes = "xy" if self.planar else "xyz"
        for slot, joint in enumerate(map(plain_name, self.layout.joints)):
            found = header.joints.get(joint, {})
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
