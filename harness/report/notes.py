"""What a reader must know before quoting a study's figures."""

from collections.abc import Iterator

from harness.report.findings import Findings
from harness.report.splits import split_warnings

LISTED = 5
HOW_TO_READ = (
    "Accuracy is in per cent, after the last epoch, on the {side} split unless a column says otherwise. Several seeds "
    "or folds are given as mean ± standard deviation. In brackets is the 95% interval for this many clips.",
    "Δ is in points, against the row marked as the reference. “p, clips” asks whether other test clips could undo "
    "the difference, and “p, seeds” whether other seeds could. A row is better or worse only if both are below 0.05, "
    "allowing for the number of rows in its table. An inconclusive difference may be chance, and should not be "
    "reported as an effect.",
)
WITHOUT_COPIES = "“Without copies” is top-1 on the test clips that do not have the coordinates of a training clip."
REPORTED = (
    "“Paper reports” columns are quoted from the MA-STGCN paper. They were not measured here, and its protocol "
    "differs: it validates on the test split, and does not say how it divides SBU."
)


def stamps(findings: Findings) -> Iterator[str]:
    """These go above every figure."""
    outline = findings.outline
    for name in dict.fromkeys(b.dataset for b, facts in findings.benchmarks.items() if facts.format == "synthetic"):
        yield f"Synthetic data: '{name}' is generated stick figures. Its figures say nothing about real data."
    if findings.study.evaluate_on == "validation":
        yield (
            "Validation only (evaluate_on: validation): every figure is on clips held out of the training split, "
            "and no test clip was read. They are for choosing a recipe, and are not results."
        )
    elif findings.study.selection == "test":
        yield "Selected on the test split (selection: test), as the paper does. The figures are optimistic."
    yield from split_warnings(findings)
    if findings.study.note:
        yield findings.study.note
    if pending := {cell.training for cell in outline.cells if not findings.record(cell)}:
        yield f"Incomplete: {len(pending)} of {len({c.training for c in outline.cells})} trainings have not finished."
    if dropped := _tested_and_dropped(findings):
        yield (
            f"{len(dropped)} earlier trainings in this output, such as {dropped[0]}, were tested on the same split. "
            "If their figures led to this search, its own are optimistic."
        )
    if old := _from_old_code(findings):
        more = f" and {len(old) - LISTED} more" if len(old) > LISTED else ""
        yield f"Kept from an earlier version of the training code: {', '.join(old[:LISTED])}{more}."


def _from_old_code(findings: Findings) -> list[str]:
    """The trials and searches in use whose code may behave differently from that of the last launch."""
    outline = findings.outline
    trials = outline.kept
    if trials is None:
        trials = [name for name, record in findings.records.items() if record.code != outline.code]
    return trials + [search.label for search in outline.searches if search.from_old_code]


def _tested_and_dropped(findings: Findings) -> list[str]:
    searched = {
        (findings.benchmarks[s.benchmark].task.fingerprint, s.benchmark.split) for s in findings.outline.searches
    }
    in_use = {cell.trial for cell in findings.outline.cells}
    trials = {name: record.trial for name, record in findings.inventory.records.items() if name not in in_use}
    return [name for name, t in trials.items() if t.tested and (t.fingerprint, t.recipe.data.split) in searched]


def notes(findings: Findings) -> Iterator[str]:
    models = [cell.recipe.model for cell in findings.outline.cells]
    yield from findings.outline.notes
    yield from _unreached_decays(findings)
    for start in dict.fromkeys(model.init for model in models if model.init):
        yield f"Fine-tuned from {start}. The figures hold only if that model was not trained on these test clips."
    if any(model.ssre or model.mra for model in models):
        yield "SSRE and MRA are reconstructions: the paper names them and defines neither."


def _unreached_decays(findings: Findings) -> Iterator[str]:
    reached: dict[float, float] = {}
    for run in findings.singles:
        train = run.cell.recipe.train
        if (last := train.decay_at(train.ema, run.record.steps - 1)) < train.ema:
            reached[train.ema] = max(last, reached.get(train.ema, 0))
    if reached:
        yield (
            f"The EMA warm-up never reached the decay {', '.join(map(str, sorted(reached)))}: it had got to "
            f"{max(reached.values()):.4g} at most. Decays that a training does not reach give the same average."
        )
