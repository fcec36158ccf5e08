"""How a store's split was made, and whether the same people are on both of its sides."""

import re
from typing import Literal

from pydantic import BaseModel

from harness.data.store import Store
from harness.data.subjects import unify_subjects
from harness.readers import READERS

Method = Literal["benchmark", "given", "subject", "class", "unrecorded"]

METHODS: dict[Method, str] = {
    "benchmark": "It is the benchmark's own split.",
    "given": "The split came with the data.",
    "subject": "The data had no split, so whole subjects with about a fifth of the clips were set aside for testing.",
    "class": "The data had no split, so about a fifth of each class was set aside for testing.",
    "unrecorded": "The store does not record how the split was made.",
}


class SplitFacts(BaseModel):
    method: Method
    train_subjects: int
    test_subjects: int
    shared_subjects: tuple[str, ...]  # who have clips on both sides
    clips_without_subject: int

    def describe(self) -> str:
        """Say in plain sentences how the split was made, and whether its sides share people."""
        return f"{METHODS[self.method]} {self._describe_subjects()}"

    def _describe_subjects(self) -> str:
        if self.shared_subjects:
            return (
                f"Subjects overlap: {len(self.shared_subjects):,} of the {self.test_subjects:,} test subjects also "
                "have training clips, so the accuracy is not that on new people."
            )
        if not self.train_subjects and not self.test_subjects:
            return "The clips name no subjects, so whether the same people are on both sides is not known."
        counts = f"({self.train_subjects:,} for training, {self.test_subjects:,} for testing)"
        if self.clips_without_subject:
            return (
                f"No named subject is on both sides {counts}, but the subject is not known for "
                f"{self.clips_without_subject:,} of the clips."
            )
        return f"No subject is on both sides {counts}."


def split_facts(store: Store, split: str) -> SplitFacts:
    """Gather the facts of one split. This reads no coordinates."""
    subjects = unify_subjects(store.column("subject"))
    train = [subjects[row] for row in store.rows(split, "train")]
    test = [subjects[row] for row in store.rows(split, "test")]
    train_people = _people(store, train)
    test_people = _people(store, test)
    return SplitFacts(
        method=_method(store, split),
        train_subjects=len(train_people),
        test_subjects=len(test_people),
        shared_subjects=tuple(sorted(train_people & test_people)),
        clips_without_subject=train.count(None) + test.count(None),
    )


def _people(store: Store, subjects: list[str | None]) -> set[str]:
    named = {subject for subject in subjects if subject}
    if store.manifest.origin.format == "sbu":  # its subjects are pairs of actors, such as s01s02
        return {actor for pair in named for actor in re.findall(r"s\d\d", pair)}
    return named


def _method(store: Store, split: str) -> Method:
    reader = READERS.get(store.manifest.origin.format)  # the store may come from someone's own reader
    if reader and reader.is_benchmark:
        return "benchmark"
    if split in store.manifest.split_methods:
        return store.manifest.split_methods[split]
    if split != "default":  # a split that the harness makes has no other name
        return "given"
    return "unrecorded"
