"""The rows of a table of accuracy, each tested against its reference."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from harness.report import roles
from harness.report.document import Value, number
from harness.report.findings import Findings
from harness.report.groups import Group
from harness.report.statistics import Difference, difference, verdicts

TICK = "✓"

Row = dict[str, Value]
Quoted = Callable[[Group], tuple[float | None, float | None]]  # the paper's top-1 and hard-class mean


def on(groups: Sequence[Group]) -> str:
    """A caption's opening: what the rows were scored on. A table may be quoted without the rest of its report."""
    benchmarks = "; ".join(dict.fromkeys(group.benchmark for group in groups))
    streams = {group.stream for group in groups}
    sentences = [f"On {benchmarks}, {min(streams)} stream." if len(streams) == 1 else f"On {benchmarks}."]
    if any(len(set(group.hard)) > 1 for group in groups):
        sentences.append("The hard classes differ from fold to fold.")
    for group in groups:
        if untested := group.untested_classes():
            classes = len(group.facts.task.classes)
            sentences.append(
                f"The clips of {group.benchmark} cover only {classes - len(untested)} of {classes} classes."
            )
    return " ".join(dict.fromkeys(sentences))


def too_few_seeds(rows: Iterable[Row]) -> Iterator[str]:
    """A caption's last sentence, if some of the table's comparisons could not be tested."""
    if any(row.get("p, clips") is not None and row.get("p, seeds") is None for row in rows):
        yield "Without two or more seeds on each side, whose results vary, a difference is always inconclusive."


def compare(ours: Group, theirs: Group, label: int | None = None) -> Difference | None:
    """The difference in accuracy on all clips, or on those of one class."""
    share_trainings = bool(ours.trials & theirs.trials)
    return difference(ours.hits(label), theirs.hits(label), related=share_trainings)


def score_files(groups: Iterable[Group]) -> list[str]:
    return [run.result.scores for group in groups for run in group.runs]


def accuracy_rows(findings: Findings, labels: dict[Group, Row], quoted: Quoted) -> dict[Group, Row]:
    groups = list(labels)
    references = {group: roles.reference(findings.study, group, groups) for group in groups}
    compared = {group: other for group, other in references.items() if other is not group}
    differences = [compare(group, compared[group]) if group in compared else None for group in groups]
    several = len({group.arena for group in groups}) > 1
    has_hard = any(any(group.hard) for group in groups)
    rows = {}
    for group, found, verdict in zip(groups, differences, verdicts(differences), strict=True):
        top1, hard = quoted(group)
        other = references[group]
        if verdict and (ours := set(group.hits())) != (theirs := set(other.hits())):
            verdict += f", on {' and '.join(sorted(ours & theirs))} only"
        is_unclear = found and sum(one.arena == group.arena for one in set(compared.values())) > 1
        rows[group] = {
            "Benchmark": group.benchmark if several else None,
            **labels[group],
            "Top-1": group.top1(),
            "Without copies": group.top1_without_copies(),
            "Paper reports": number(top1),
            **({"Hard classes": group.hard_mean()} if has_hard else {"Mean class": group.mean_class()}),
            "Paper reports, hard": number(hard),
            "Against": _name(labels[other]) if is_unclear else None,
            "Δ top-1": number(found and found.points, "+z.2f"),
            "p, clips": number(found and found.p_clips, "p"),
            "p, seeds": number(found and found.p_seeds, "p"),
            "Verdict": verdict or ("reference" if group in compared.values() else None),
            "Runs": group.size,
        }
    return rows


def _name(labels: Row) -> str:
    return ", ".join(key if value == TICK else str(value) for key, value in labels.items() if value)
