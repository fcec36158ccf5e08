"""The rows of a table of accuracy, each tested against its reference."""

from collections.abc import Callable, Iterable, Sequence

from harness.report import roles
from harness.report.document import Value, number
from harness.report.findings import Findings
from harness.report.groups import Group, arena
from harness.report.statistics import Difference, difference, verdicts

TICK = "✓"

Row = dict[str, Value]
Quoted = Callable[[Group], tuple[float | None, float | None]]  # the paper's top-1 and hard-class mean


def on(groups: Sequence[Group]) -> str:
    """A caption's opening."""
    streams, benchmarks = {group.stream for group in groups}, dict.fromkeys(group.benchmark for group in groups)
    varying = " The hard classes differ from fold to fold." * any(len(set(group.hard)) > 1 for group in groups)
    return f"On {'; '.join(benchmarks)}" + f", {min(streams)} stream" * (len(streams) == 1) + f".{varying}"


def score_files(groups: Iterable[Group]) -> list[str]:
    return [run.result.scores for group in groups for run in group.runs]


def accuracy_rows(findings: Findings, labels: dict[Group, Row], quoted: Quoted) -> dict[Group, Row]:
    groups = list(labels)
    references = {group: roles.reference(findings.study, group, groups) for group in groups}
    compared = {group: other for group, other in references.items() if other is not group}
    differences = [_difference(findings, group, compared[group]) if group in compared else None for group in groups]
    several, has_hard = len({g.arena for g in groups}) > 1, any(any(group.hard) for group in groups)
    rows = {}
    for group, found, verdict in zip(groups, differences, verdicts(differences), strict=True):
        (top1, hard), other = quoted(group), references[group]
        if verdict and (ours := set(group.hits())) != (theirs := set(other.hits())):
            verdict += f", on {' and '.join(sorted(ours & theirs))} only"
        is_unclear = found and sum(one.arena == group.arena for one in set(compared.values())) > 1
        rows[group] = {
            "Benchmark": group.benchmark if several else None,
            **labels[group],
            "Top-1": group.top1(),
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


def _difference(findings: Findings, group: Group, other: Group) -> Difference | None:
    """The seeds of the baselines that found the hard classes show how much reruns differ."""
    by_seed: dict[int, list[float]] = {}
    for run in findings.baselines:
        if arena(run.cell.benchmark) == group.arena:
            by_seed.setdefault(run.result.seed, []).append(run.result.test_top1 or 0)
    reruns = [sum(folds) / len(folds) for folds in by_seed.values()]
    return difference(group.hits(), other.hits(), reruns, related=bool(group.trials & other.trials))
