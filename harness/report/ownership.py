"""Which files in an output are the harness's own, so that a report never replaces a user's.

`tables/.written.json` has a digest of everything that a report has written. A file with other content is the user's,
even if it began as ours.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterable

from harness.errors import HarnessError, require_known_version
from harness.files import Location, files_in, write_text
from harness.study.outline import study_folder
from harness.study.spec import Study

VERSION = 2  # version 1 is a list of the last report's tables and figures, without digests
RECORD = "tables/.written.json"
MOST_LISTED = 10

# A launch rewrites these all the time, so they are known by how they start.
LAUNCH_FILES = {
    "study.json": rb'\{"version":\d+,"study":',
    "status.json": rb'\{"version":\d+,"title":',
}
# These are known by their content only while the record has no digest of them.
REPORT_FILES = {
    "results.csv": rb"experiment,variant,model,dataset,split,stream,seed,ema,drop_path,trial,",
    "hard_classes.json": rb'\[\]\s*$|\[\s*\{\s*"dataset":.*"selected_on":',
    "report.md": rb"# .*\n## Provenance\s+- Last launched on ",
    "report.html": rb"<!doctype html>.*>Provenance</h2>.*<li>Last launched on ",
}
# Which of these a report will have is known only after training.
TABLES = r"(table\d|experiment)(-.+)?|(classes|hard)-.+|(.+-)?search-.+|data|trainings|baselines|fusion-weights"
FIGURES = r"curve(-.+)?|(learning|confusion|change|gates|motion)-.+"
PARTS = re.compile(rf"tables/({TABLES})\.(csv|tex)|figures/({FIGURES})\.svg")


class Written:
    """The record of what reports have written to an output."""

    def __init__(self, output: Location) -> None:
        self.output = output
        self.digests: dict[str, list[str]] = {}  # by file
        self.listed: list[str] = []  # what a record of version 1 names
        try:
            record = json.loads((output / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return
        if isinstance(record, list):
            self.listed = record
        else:
            require_known_version(str(output / RECORD), record["version"], VERSION)
            self.digests = record["digests"]

    def require_own(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these files exists and is not the harness's."""
        foreign = [str(self.output / name) for name in names if not self._is_own(name)]
        if foreign:
            lines = ["The study's results would replace files that harness did not write, or that were edited since:"]
            lines += [f"  {file}" for file in foreign[:MOST_LISTED]]
            if len(foreign) > MOST_LISTED:
                lines.append(f"  ... and {len(foreign) - MOST_LISTED} more")
            lines.append("Nothing was replaced. Move or rename these, or give the study another `output`.")
            raise HarnessError("\n".join(lines))

    def replace_report(self, texts: dict[str, str]) -> None:
        """Write a report's files, and delete the tables and figures that only earlier reports had."""
        self.require_own(texts)
        for name in {*self.digests, *self.listed} - set(texts):
            if re.fullmatch(r"(tables|figures)/[\w-]+\.\w+", name) and self._is_own(name):
                (self.output / name).unlink(missing_ok=True)
        # The record comes first and has both the old and the new content, so that a kill leaves only known files.
        for name, text in texts.items():
            contents = {self._content(name), text.encode()} - {b""}
            self.digests[name] = sorted({*self.digests.get(name, ()), *map(_digest, contents)})
        write_text(self.output / RECORD, json.dumps({"version": VERSION, "digests": self.digests}))
        for name, text in texts.items():
            write_text(self.output / name, text)

    def _is_own(self, name: str) -> bool:
        content = self._content(name)
        if not content:
            return True  # there is nothing to lose
        if name in LAUNCH_FILES:
            is_cut_short = b'{"version":'.startswith(content)
            return is_cut_short or re.match(LAUNCH_FILES[name], content) is not None
        if name in self.digests:
            return _digest(content) in self.digests[name]
        if pattern := REPORT_FILES.get(posixpath.basename(name)):
            return re.match(pattern, content, re.DOTALL) is not None
        return name in self.listed

    def _content(self, name: str) -> bytes:
        try:
            return (self.output / name).read_bytes()
        except FileNotFoundError:
            return b""


def kept_copies(study: Study) -> dict[str, str]:
    """The report's files that are also kept where no other study replaces them, each with the name of its copy."""
    return {name: f"{study_folder(study)}/{name}" for name in ("results.csv", "report.html")}


def require_own_files(study: Study) -> None:
    """Refuse a launch whose results could replace a file of the user's."""
    names = [*LAUNCH_FILES, *REPORT_FILES, *kept_copies(study).values()]
    for folder in ("tables", "figures"):
        present = [f"{folder}/{name}" for name in files_in(study.output / folder)]
        names += filter(PARTS.fullmatch, present)
    Written(study.output).require_own(names)


def _digest(content: bytes) -> str:
    """A short hash that ignores the kind of line ending, which git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]
