"""Finding a source's files, and reading one that is small."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from harness.errors import Damaged, HarnessError

MAX_FILE_BYTES = 256 * 2**20


class Part(NamedTuple):
    """A unit of reading, usually one file."""

    name: str
    path: Path
    size: int
    stamp: int  # changes when the content does
    member: str | None = None  # its name in the zip file at `path`

    @classmethod
    def of(cls, name: str, path: Path) -> "Part":
        stat = path.stat() if path.exists() else path.lstat()  # a broken link then fails as a damaged file does
        return cls(name, path, stat.st_size, stat.st_mtime_ns)

    def __str__(self) -> str:
        return f"{self.path}: {self.member}" if self.member else str(self.path)


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, through links, leaving out hidden ones and what macOS adds to zips."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if real in seen:
            folders.clear()
        else:
            seen.add(real)
            base = Path(parent)
            yield from (base / name for name in sorted(files) if not name.startswith("."))


def named(files: Iterable[Path], pattern: re.Pattern[str]) -> list[Part]:
    """The files whose whole name fits the pattern."""
    return [Part.of(file.stem, file) for file in files if pattern.fullmatch(file.name)]


def unique(parts: Iterable[Part]) -> list[Part]:
    """Sorted by name, keeping the first of several copies, such as an unpacked file and its zip."""
    by_name: dict[str, Part] = {}
    for part in parts:
        first = by_name.setdefault(part.name, part)
        if first.size != part.size:
            raise HarnessError(f"{first} and {part} are different files for {part.name}. Remove one.")
    return sorted(by_name.values())


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Damaged(path, "it is not UTF-8 text") from None


def require_small(part: Part) -> Part:
    if part.size > MAX_FILE_BYTES:
        raise Damaged(part, f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for one file")
    return part


def read_json[Json: BaseModel](part: Part, model: type[Json]) -> Json:
    try:
        return model.model_validate_json(read_text(require_small(part).path))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise Damaged(part, f"{where}: {first['msg']}" if where else first["msg"]) from None
