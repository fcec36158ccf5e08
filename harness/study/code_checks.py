"""Whether trials that other code trained are still good, and what the user answered about those that may not be.

A trial whose hash of the code is today's needs no check. For any other, its probe is taken again and compared.
The outcomes are kept in `code_checks.json`, so a probe runs once for each version, and the user is asked once.
"""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from harness.artifacts import MIXED_CODE, Checkpoint, Inventory, Record, TrialFolder, read_versioned
from harness.config import Recipe
from harness.data.store import Store
from harness.files import Location, write_text
from harness.fingerprints import Probe, code_fingerprint
from harness.task import Task
from harness.trial import Trial

VERSION = 1
FILE = "code_checks.json"

OldCode = Literal["keep", "retrain"]  # the user's answer
Verdict = Literal["same", "changed"] | OldCode  # `changed` still needs an answer
Prober = Callable[[Recipe, Task], Probe | None]


class Check(BaseModel):
    code: str  # that the check was made with
    verdict: Verdict
    differences: list[str] = []  # the steps of the probe. Empty if the trial recorded none.
    probe: Probe | None = None  # of that code, if it differed. An answer holds while this stays the same.


class SavedChecks(BaseModel):
    version: int = VERSION
    checks: dict[str, Check] = {}  # by a trial's name and the code that trained it
    imported_code: dict[str, str] = {}  # for each trial whose name leaves it out, what it is taken to have been


class CodeChecks:
    """The checks of the trials below one folder: a study's output, or a search's folder.

    `prober` needs torch, and is called only when a hash differs. Without one, such a trial counts as changed.
    """

    def __init__(self, folder: Location, answer: OldCode | None = None, prober: Prober | None = None) -> None:
        self.folder = folder
        self.answer = answer
        self.prober = prober
        self._saved = read_versioned(folder / FILE, SavedChecks, "delete it and launch again") or SavedChecks()
        self._written = self._saved.model_dump_json()

    def of_record(self, record: Record, store: Store) -> Check:
        """Check a finished trial."""
        return self._check(record.trial, record.code, lambda: record.probe, store)

    def of_checkpoint(self, trial: Trial, checkpoint: Checkpoint, store: Store) -> Check:
        """Check an unfinished trial."""
        folder = TrialFolder(self.folder, trial.name)
        check = self._check(trial, checkpoint.code, lambda: folder.probe(checkpoint.code), store)
        if check.verdict == "keep":  # the answer also covers what today's code makes of it
            self._saved.checks[f"{trial.name} {MIXED_CODE}"] = check
        return check

    def as_stored(self, trial: Trial, inventory: Inventory) -> Trial:
        """Return the trial under its former name, if the folder has it under that one.

        Trials from before probes were named without the modules that a user's network imports. Such a trial stands
        for those modules as they are when it is first found, and so a later edit trains anew.
        """
        imported = trial.borrowed.imported_code
        if imported is None or inventory.has(trial.name):
            return trial
        former = trial.model_copy(update={"borrowed": trial.borrowed.model_copy(update={"imported_code": None})})
        if inventory.has(former.name) and self._saved.imported_code.setdefault(former.name, imported) == imported:
            return former
        return trial

    def save(self) -> None:
        """Write the file, if there is anything new. The caller must be the folder's only writer."""
        text = self._saved.model_dump_json()
        if text != self._written:
            write_text(self.folder / FILE, text)
            self._written = text

    def _check(self, trial: Trial, code: str, recorded: Callable[[], Probe | None], store: Store) -> Check:
        if code == code_fingerprint():
            return Check(code=code, verdict="same")
        key = f"{trial.name} {code}"
        check = self._saved.checks.get(key)
        if check is None or check.code != code_fingerprint():
            today = self.prober(trial.recipe, store.task()) if self.prober else None
            check = self._saved.checks[key] = _compare(recorded(), today, earlier=check)
        if self.answer and check.verdict != "same":
            check.verdict = self.answer
        return check


def _compare(recorded: Probe | None, today: Probe | None, earlier: Check | None) -> Check:
    if today is None:
        return Check(code=code_fingerprint(), verdict="changed")
    differences = recorded.differences(today) if recorded else []
    if recorded and not differences:
        return Check(code=code_fingerprint(), verdict="same")
    verdict: Verdict = "changed"
    if earlier and earlier.probe and not earlier.probe.differences(today):
        verdict = earlier.verdict
    return Check(code=code_fingerprint(), verdict=verdict, differences=differences, probe=today)
