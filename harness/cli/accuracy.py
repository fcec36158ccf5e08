"""How the accuracy of a set of scores is shown."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.conventions import print_json
from harness.cli.tables import print_table
from harness.errors import HarnessError
from harness.foreign_scores import stream_of
from harness.fusion import usual_weights
from harness.metrics import mean_class
from harness.scores import Scores
from harness.terminal import stdout


def _figures(scores: Scores) -> dict[str, Any]:
    top = {"top1": scores.top_k(1), "top5": scores.top_k(5)}
    return top | {"mean_class": mean_class(scores.confusion()), "clips": len(scores.ids)}


def _show_summary(scores: Scores) -> None:
    line = "Top-1 {top1:.2f}%, top-5 {top5:.2f}%, mean class {mean_class:.2f}%, on {clips:,} clips"
    stdout.print("\n" + line.format(**_figures(scores)), soft_wrap=True)


def show_evaluation(scores: Scores, classes: Sequence[str], as_json: bool) -> None:
    counts = scores.confusion()
    by_class = {
        name: (int(row.sum()), 100 * row[at] / row.sum())
        for at, (name, row) in enumerate(zip(classes, counts, strict=True))
        if row.any()
    }
    if as_json:
        print_json(_figures(scores) | {"per_class": {name: top1 for name, (_, top1) in by_class.items()}})
        return
    rows = [(name, f"{clips:,}", f"{top1:.1f}") for name, (clips, top1) in by_class.items()]
    print_table("Classes", ("Class", "Clips", "Top-1"), rows, labels=1)
    _show_summary(scores)


def fusion_weights(text: str | None, paths: Sequence[Path]) -> list[float]:
    """The weights that --weights gives, or else those that a study would give these trials."""
    if text is None:
        return usual_weights([stream_of(path) for path in paths])
    try:
        weights = [float(weight) for weight in text.split(",")]
    except ValueError:
        weights = []
    if len(weights) != len(paths) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise HarnessError(f"--weights takes {len(paths)} numbers, none negative and not all zero, such as 0.6,0.4.")
    return weights


def show_fusion(streams: Sequence[tuple[str, float, Scores]], fused: Scores, as_json: bool) -> None:
    if as_json:
        each = [{"file": name, "weight": weight, "top1": scores.top_k(1)} for name, weight, scores in streams]
        print_json(_figures(fused) | {"streams": each})
        return
    rows = [(name, f"{weight:g}", f"{scores.top_k(1):.2f}") for name, weight, scores in streams]
    print_table("Streams", ("Scores", "Weight", "Top-1"), [*rows, ("fused", "", f"{fused.top_k(1):.2f}")], labels=1)
    _show_summary(fused)
