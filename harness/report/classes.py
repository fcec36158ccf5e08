"""Class by class: the paper's Tables 5 and 9, the confusion matrix, and the change from the baseline."""

from collections.abc import Iterator

import numpy as np

from harness.report import reported
from harness.report.charts import bar_chart, confusion_matrix
from harness.report.document import Block, Figure, Number, Table, number
from harness.report.groups import Group
from harness.report.rows import TICK, Row
from harness.report.statistics import accuracy, difference, verdicts

MOST_IMPROVED, MOST_CONFUSED = 9, 5


def _is_the_papers(group: Group) -> bool:
    return reported.place(group) == reported.NTU60 and (group.network, group.stream) == ("ma_stgcn", "bone")


def changes(ours: Group, base: Group | None) -> Iterator[Block]:
    names, hard = ours.facts.task.classes, frozenset().union(*ours.hard)
    labels = [label for label in range(len(names)) if ours.top1(label)]
    found = [difference(ours.hits(label), base.hits(label)) if base else None for label in labels]
    paper = reported.IMPROVED if base and _is_the_papers(ours) else {}
    rows: dict[int, Row] = {
        label: {
            "Class": names[label],
            "Hard": TICK if label in hard else None,
            "Clips": Number(round(ours.confusion[label].sum()), ","),
            "Baseline": base.top1(label) if base else None,
            "Ours": ours.top1(label),
            "Δ": number(change and change.points, "+z.1f"),
            "p, clips": number(change and change.p_clips, "p"),
            "Verdict": verdict,
            "Paper reports, baseline": Number(paper[label][0]) if label in paper else None,
            "Paper reports": Number(paper[label][1]) if label in paper else None,
        }
        for label, change, verdict in zip(labels, found, verdicts(found), strict=True)
    }
    caption = f"On {ours.benchmark}: {ours.subject}" + (f", against {base.subject}." if base else ".")
    caption += " Δ is on the folds that both have." * bool(base and set(base.hits()) != set(ours.hits()))
    caption += " A class counts as hard if it is in any fold." * (len(set(ours.hard)) > 1)
    gains = {label: change.points for label, change in zip(labels, found, strict=True) if change}
    if ranked := sorted(gains, key=lambda label: -gains[label]):
        best = [label for label in ranked[:MOST_IMPROVED] if gains[label] > 0] or ranked[:1]
        listed = [label for label in ranked if label in best or label in paper]
        better, worse = (sum(sign * gain > 0 for gain in gains.values()) for sign in (1, -1))
        count = f"Of {len(gains)} classes, {better} improved and {worse} got worse."
        chance = "The best of many improve by chance alone, so the verdicts allow for all of them."
        notes = [caption, count, chance, *["The classes of the paper's table are added."] * bool(paper)]
        yield Table.of(
            f"table5-{ours.arena}", "Table 5. Most improved classes", " ".join(notes), (rows[c] for c in listed)
        )
        chart = bar_chart("Change in accuracy, points", [(names[label], gains[label]) for label in ranked])
        yield Figure(f"change-{ours.arena}", "Change by class", caption, [chart])
    yield Table.of(f"classes-{ours.arena}", "Every class", caption, rows.values(), folded=True)


def confusions(ours: Group) -> Iterator[Block]:
    names, counts = ours.facts.task.classes, ours.confusion
    sizes, paper = counts.sum(axis=1), reported.CONFUSED if _is_the_papers(ours) else {}
    shares = 100 * counts / sizes.clip(min=1)[:, None]
    pairs = sorted(((a, b) for a, b in np.argwhere(counts).tolist() if a != b), key=lambda pair: -shares[pair])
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
    caption = f"On {ours.benchmark}: {ours.subject}." + " Clips are summed over folds and averaged over seeds." * (
        len(ours.runs) > 1
    )
    if rows:
        added = " The pairs of the paper's table are added." * bool(paper)
        yield Table.of(f"table9-{ours.arena}", "Table 9. Most confused pairs", caption + added, rows)
    caption += " Rows are true classes, shaded by the share that went to each prediction: blue if right, red if wrong."
    yield Figure(f"confusion-{ours.arena}", "Confusion matrix", caption, [confusion_matrix(names, shares)])
