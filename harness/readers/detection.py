"""Which format a source is in, by the names of its files and, for JSON and text, the start of one."""

import itertools
from collections import Counter
from pathlib import Path

from harness.errors import HarnessError
from harness.readers import READERS
from harness.readers.ntu import NAME
from harness.readers.parts import walk
from harness.readers.pku_mmd import VIDEO

LOOKED_AT = 200_000  # files
BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".npy": "npy", ".npz": "ctrgcn-npz", ".pkl": "pyskl", ".pickle": "pyskl"}
BY_JSON_KEY = {b'"people"': "openpose", b'"frame_index"': "kinetics", b'"skeletons"': "ucla"}


def detect_format(source: Path) -> str:
    """The commonest kind of file decides, so a stray list or note does no harm."""
    if not source.exists():
        raise HarnessError(f"{source} does not exist.")
    votes, beyond_60 = Counter[str](), False
    json_formats: dict[Path, str | None] = {}  # by folder
    for file in itertools.islice(walk(source), LOOKED_AT) if source.is_dir() else [source]:
        suffix = file.suffix.lower()
        if suffix == ".json":
            found = json_formats[file.parent] = json_formats.get(file.parent) or _json_format(file)
        elif suffix == ".skeleton" or (suffix == ".zip" and "nturgb" in file.name.lower()):
            found = "ntu60"
            beyond_60 |= "s018" in file.name or bool(NAME.fullmatch(file.name) and int(file.stem[-3:]) > 60)
        elif suffix == ".txt":
            found = "sbu" if file.name == "skeleton_pos.txt" else "pku-mmd" if VIDEO.fullmatch(file.stem) else None
        else:
            found = BY_SUFFIX.get(suffix)
        votes.update([found] if found else [])
    if not votes:
        formats = ", ".join(name for name, reader in READERS.items() if reader.reads_files)
        hint = " Save a spreadsheet as 'CSV UTF-8'." * (source.suffix.lower() in (".xlsx", ".xls", ".ods"))
        hint += " For a prepared store, use `harness evaluate`." * (source / "clips.parquet").is_file()
        raise HarnessError(f"The format of {source} is not clear.{hint} Name it with --format: {formats}.")
    [(best, _)] = votes.most_common(1)
    return "ntu120" if best == "ntu60" and beyond_60 else best


def _json_format(file: Path) -> str | None:
    with file.open("rb") as opened:
        start = opened.read(4096)
    return next((format for key, format in BY_JSON_KEY.items() if key in start), None)
