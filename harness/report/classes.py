"""Class by class: the paper's Tables 5 and 9, the confusion matrix, and the change from the baseline."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from harness.report import reported, roles
from harness.report.charts import bar_chart, confusion_matrix
from harness.report.document import Block, Figure, Number, Table, number
from harness.report.groups import Group
from harness.report.rows import TICK, Row, compare, too_few_seeds
from harness.report.statistics import accuracy, verdicts
from harness.study.spec import Study

MOST_IMPROVED = 9
MOST_CONFUSED = 5


def class_blocks(study: Study, groups: list[Group]) -> Iterator[Block]:
    """The tables and figures of one benchmark.

    They describe the fusion if there is one, since that is what `predict` uses. A fusion is compared only with a
    fusion, so without a fused baseline the comparison is of single streams.
    """
    models = roles.models(study, groups)
    single = models[-1]
    single_base = _finished_other(roles.reference(study, single, models), single)
    fusion = roles.fusion(study, groups)
    name = str(single.arena)

    if fusion is None or not fusion.runs:
        if single.runs:
            yield from _by_class(single, single_base, name)
            yield from _confused_pairs(single, name)
            yield _confusion_figure(single)
        return

    fused_base = _fused_baseline(study, fusion, groups)
    yield from _by_class(fusion, fused_base, name)
    yield from _confused_pairs(fusion, f"{name}-fused" if _is_the_papers(single) else name)
    yield _confusion_figure(fusion)
    if single.runs and single_base and not fused_base:
        yield from _by_class(single, single_base, f"{name}-{single.stream}")
    if single.runs and _is_the_papers(single):
        yield from _confused_pairs(single, name)


def _finished_other(base: Group | None, ours: Group) -> Group | None:
    return base if base and base.runs and base is not ours else None


def _fused_baseline(study: Study, fusion: Group, groups: list[Group]) -> Group | None:
    """The fusion in the same experiment that this one is compared with."""
    alike = [
        group
        for group in groups
        if group.cell.experiment == fusion.cell.experiment
        and group.stream == fusion.stream
        and group.conditions == fusion.conditions
    ]
    return _finished_other(roles.reference(study, fusion, alike), fusion)


def _is_the_papers(group: Group) -> bool:
    return reported.place(group) == reported.NTU60 and (group.network, group.stream) == ("ma_stgcn", "bone")


def _by_class(ours: Group, base: Group | None, name: str) -> Iterator[Block]:
    """The table of every class. With a baseline, also Table 5 and the chart of the change."""
    rows = _class_rows(ours, base)
    sentences = [f"On {ours.benchmark}: {ours.subject}" + (f", against {base.subject}." if base else ".")]
    if base and set(base.hits()) != set(ours.hits()):
        sentences.append("Δ is on the folds that both have.")
    if len(set(ours.hard)) > 1:
        sentences.append("A class counts as hard if it is in any fold.")
    caption = " ".join(sentences)

    gains = {label: gain.value for label, row in rows.items() if isinstance(gain := row.get("Δ"), Number)}
    if gains:
        ranked = sorted(gains, key=lambda label: -gains[label])
        yield _most_improved(ours, rows, {label: gains[label] for label in ranked}, caption)
        bars = [(ours.facts.task.classes[label], gains[label]) for label in ranked]
        yield Figure(
            f"change-{ours.arena}", "Change by class", caption, [bar_chart("Change in accuracy, points", bars)]
        )
    yield Table.of(f"classes-{name}", "Every class", caption, rows.values(), folded=True)


def _class_rows(ours: Group, base: Group | None) -> dict[int, Row]:
    """A row for each class, by its label. A class without clips has no accuracy."""
    names = ours.facts.task.classes
    hard = frozenset().union(*ours.hard)
    paper = reported.IMPROVED if base and _is_the_papers(ours) else {}
    changes = [compare(ours, base, label) if base else None for label in range(len(names))]
    rows: dict[int, Row] = {}
    for label, (change, verdict) in enumerate(zip(changes, verdicts(changes), strict=True)):
        quoted_base, quoted = paper.get(label, (None, None))
        rows[label] = {
            "Class": names[label],
            "Hard": TICK if label in hard else None,
            "Clips": Number(round(ours.confusion[label].sum()), ","),
            "Baseline": base.top1(label) if base else None,
            "Ours": ours.top1(label),
            "Δ": number(change.points if change else None, "+z.1f"),
            "p, clips": number(change.p_clips if change else None, "p"),
            "p, seeds": number(change.p_seeds if change else None, "p"),
            "Verdict": verdict,
            "Paper reports, baseline": number(quoted_base),
            "Paper reports": number(quoted),
        }
    return rows


def _most_improved(ours: Group, rows: dict[int, Row], gains: dict[int, float], caption: str) -> Table:
    """Table 5. `gains` are by label, the largest first."""
    higher = [label for label, gain in gains.items() if gain > 0]
    lower = [label for label, gain in gains.items() if gain < 0]
    best = higher[:MOST_IMPROVED] or list(gains)[:1]
    quoted = [label for label in gains if rows[label]["Paper reports"]]
    listed = [rows[label] for label in gains if label in best or label in quoted]
    sentences = [
        caption,
        f"Of {len(gains)} classes, {len(higher)} scored higher and {len(lower)} lower.",
        "The best of many improve by chance alone, so the verdicts allow for all of them.",
        *too_few_seeds(listed),
    ]
    if quoted:
        sentences.append("The classes of the paper's table are added.")
    return Table.of(f"table5-{ours.arena}", "Table 5. Most improved classes", " ".join(sentences), listed)


def _shares(ours: Group) -> NDArray[np.float64]:
    """(true class, predicted class): per cent of the true class."""
    return 100 * ours.confusion / ours.confusion.sum(axis=1, keepdims=True).clip(min=1)


def _confusion_caption(ours: Group) -> str:
    caption = f"On {ours.benchmark}: {ours.subject}."
    if len(ours.runs) > 1:
        caption += " Clips are summed over folds and averaged over seeds."
    return caption


def _confused_pairs(ours: Group, name: str) -> Iterator[Table]:
    """Table 9, unless no clip is wrong."""
    names = ours.facts.task.classes
    counts = ours.confusion
    sizes = counts.sum(axis=1)
    shares = _shares(ours)
    paper = reported.CONFUSED if _is_the_papers(ours) else {}
    pairs = [(true, predicted) for true, predicted in np.argwhere(counts).tolist() if true != predicted]
    pairs.sort(key=lambda pair: -shares[pair])
    listed = dict.fromkeys([*pairs[:MOST_CONFUSED], *(pair for pair in paper if sizes[pair[0]])])
    rows: list[Row] = [
        {
            "True": names[true],
            "Predicted": names[predicted],
            "Clips": Number(round(counts[true, predicted], 1), "g"),
            "Share of the class": accuracy([shares[true, predicted]], sizes[true]),
            "Paper reports": number(paper.get((true, predicted))),
        }
        for true, predicted in sorted(listed, key=lambda pair: -shares[pair])
    ]
    caption = _confusion_caption(ours)
    if paper:
        caption += " The pairs of the paper's table are added."
    if rows:
        yield Table.of(f"table9-{name}", "Table 9. Most confused pairs", caption, rows)


def _confusion_figure(ours: Group) -> Figure:
    legend = "Rows are true classes, shaded by the share that went to each prediction: blue if right, red if wrong."
    matrix = confusion_matrix(ours.facts.task.classes, _shares(ours))
    return Figure(f"confusion-{ours.arena}", "Confusion matrix", f"{_confusion_caption(ours)} {legend}", [matrix])
