"""What a report says of its splits: how each was made, who is on both sides, and which classes went untested."""

from collections.abc import Iterator

from harness.report.findings import Findings
from harness.report.groups import groups, sorted_out
from harness.study.outline import BenchmarkFacts

MOST_LISTED = 8
HELD_OUT = {
    "subject": "The clips that are scored are those of whole subjects, held out of the training clips.",
    "recording": "The clips that are scored are whole recordings, held out of the training clips. "
    "The same people may be on both sides.",
    "clip": "The clips that are scored are held out of each class's training clips. "
    "The same people may be on both sides.",
}


def split_descriptions(findings: Findings) -> Iterator[str]:
    """A few sentences on each benchmark."""
    for benchmark, facts in findings.benchmarks.items():
        sentences = [f"{benchmark}: {facts.train:,} training clips and {facts.test:,} test clips."]
        if facts.division:
            sentences.append(facts.division.describe())
        else:
            sentences.append("Launch the study again to record how it was split; nothing is trained again.")
        if facts.held_out_by:
            sentences.append(HELD_OUT[facts.held_out_by])
        yield " ".join(sentences)


def split_warnings(findings: Findings) -> Iterator[str]:
    """What makes an accuracy mean less than it seems to."""
    finished = [group for group in groups(findings) if group.runs]
    for own in sorted_out(finished, lambda group: group.arena):
        fullest = min(own, key=lambda group: len(group.untested_classes()))
        if untested := fullest.untested_classes():
            side = "test" if fullest.tested else "held-out"
            yield (
                f"Untested classes: {fullest.benchmark} has no {side} clips of {len(untested)} of its "
                f"{len(fullest.facts.task.classes)} classes ({_some(untested)}). Its figures say nothing about those."
            )
    if findings.study.evaluate_on == "test":
        for facts in findings.benchmarks.values():
            yield from _shared_people(facts)


def _shared_people(facts: BenchmarkFacts) -> Iterator[str]:
    """Warn of people on both sides of a user's split. A benchmark such as cross-view has them by design."""
    division = facts.division
    if division is None or division.method == "benchmark":
        return
    if division.shared_subjects:
        yield (
            f"Subjects overlap: {facts.benchmark} has both training and test clips of "
            f"{_some(list(division.shared_subjects))}. Accuracy on new people may be lower."
        )
    elif division.clips_without_subject:
        yield (
            f"Subjects may overlap: {division.clips_without_subject:,} clips of {facts.benchmark} name no subject. "
            "If the same people are in its training and test clips, accuracy on new people may be lower."
        )


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:MOST_LISTED])
    if len(names) > MOST_LISTED:
        return f"{listed} and {len(names) - MOST_LISTED} more"
    return listed
