"""An experiment's table. By what it varies, that is the paper's Table 3, 6, 7 or 8, or one under its own name."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from harness.catalogue import SWITCHES
from harness.report import reported, roles
from harness.report.charts import Series, line_chart
from harness.report.document import Block, Figure, Table
from harness.report.findings import Findings
from harness.report.groups import Group, sorted_out, varied
from harness.report.rows import TICK, Row, accuracy_rows, on, score_files
from harness.trial import decay_label

UNNUMBERED = 10  # after the paper's last
BY_KEY = {"data.stream": (3, "Streams"), "model.drop_path": (7, "DropPath, p_max"), "train.ema": (8, "EMA decay, α")}
MARKED = {"model.mja": "MJA", "model.mcr": "MCR", "model.drop_path": "DropPath", "train.ema": "EMA"}  # in an ablation
ABLATED = {"variant", *MARKED, *(f"model.{key}" for key in ("name", "descriptor", "mcr_mode", *SWITCHES))}
COLUMNS = {
    "data.stream": "Stream",
    "model.drop_path": "p_max",
    "train.ema": "α",
    "variant": "Variant",
    "model.name": "Model",
}


def experiment(findings: Findings, own: list[Group], everyone: Sequence[Group]) -> Iterator[tuple[int, Block]]:
    """Each block with its table's number."""
    name, keys, heaps = own[0].cell.experiment, varied(own), sorted_out(own, lambda group: group.arena)
    table, title = BY_KEY.get(keys[0], (UNNUMBERED, "")) if len(keys) == 1 else (UNNUMBERED, "")
    if table == UNNUMBERED and keys and set(keys) <= ABLATED:
        table, title = 6, "Ablation"
    labels: dict[Group, Row] = {}
    for heap in heaps:
        rows = {group: _ablated(findings, group, keys) if table == 6 else _labels(group, keys) for group in heap}
        base = roles.baseline(findings.study, [group for group in everyone if group.arena == heap[0].arena])
        if table == UNNUMBERED and base and not roles.baseline(findings.study, heap):
            labels[base] = dict.fromkeys(rows[heap[0]]) | {next(iter(rows[heap[0]])): base.name}
        labels |= rows
    caption = " ".join(_caption(findings, own, keys))
    if table == UNNUMBERED:
        measured = accuracy_rows(findings, labels, lambda _: (None, None)).values()
        yield table, Table.of(f"experiment-{name}", f"Experiment “{name}”", caption, measured)
        return
    measured, caption = (
        accuracy_rows(findings, labels, reported.for_recipe).values(),
        f"The experiment “{name}”. {caption}",
    )
    yield table, Table.of(f"table{table}-{name}", f"Table {table}. {title}", caption, measured)
    if table in (7, 8):
        panels = [_curve(heap, keys[0]) for heap in heaps if score_files(heap)]
        yield (
            table,
            Figure(f"curve-{name}", title, "Top-1 with its 95% interval. The values are evenly spaced.", panels),
        )


def _setting(value: object) -> str:
    return decay_label(value) if isinstance(value, float) else str(value)


def _labels(group: Group, keys: Sequence[str]) -> Row:
    return {COLUMNS.get(key, key): _setting(group.settings[key]) for key in keys} or {"Model": group.name}


def _ablated(findings: Findings, group: Group, keys: Sequence[str]) -> Row:
    settings, mark = group.recipe.flat(), TICK if group.recipe.model.descriptor == "energy" else "mean"
    marks = {name: mark if settings[key] is True else _setting(settings[key] or "") for key, name in MARKED.items()}
    changes = findings.study.variants.get(group.settings.get("variant", ""), {})
    marks_name_it = settings["model.ssre"] and settings["model.mra"] and group.backbone == "ctr_gcn"
    shown = {*MARKED, "model.descriptor", *["model.name"] * marks_name_it}
    others = ", ".join(f"{key}={value}" for key, value in changes.items() if key not in shown)
    named = [key for key in keys if key not in MARKED]
    return (_labels(group, named) if named else {}) | marks | {"Other changes": others or None}


def _caption(findings: Findings, own: Sequence[Group], keys: Sequence[str]) -> Iterator[str]:
    yield on(own)
    if sizes := sorted({len(run.scores.labels) for group in own for run in group.runs if not group.tested}):
        yield f"Each run is scored on {sizes[0]:,}{f' to {sizes[-1]:,}' * (len(sizes) > 1)} held-out clips."
    if fixed := [f"{key} is {value}" for key, value in own[0].settings.items() if key not in keys]:
        yield f"Throughout, {', '.join(fixed)}."
    if any(group.cell.searched for group in own):
        yield f"A search chose {', '.join(own[0].cell.searched)}."
    if len(set(files := score_files(own))) < len(files):
        yield "Some rows are one and the same training, since their settings differ to no effect."
    settings = findings.study.experiments[own[0].cell.experiment]
    if settings.fit_weights:
        yield "Fusion is a sum of softmax scores, with weights fitted on clips held out of the training split."
    elif settings.fuse:
        weights = (f"{stream} {settings.weight(stream):g}" for stream in settings.grid["data.stream"])
        yield f"Fusion is a sum of softmax scores with fixed weights: {', '.join(weights)}."


def _curve(own: Sequence[Group], key: str) -> Element:
    own = sorted(own, key=lambda group: group.recipe.flat()[key])
    found = {at: top1 for at, group in enumerate(own) if (top1 := group.top1())}
    series = [Series("harness", {at: one.mean for at, one in found.items()}, [one[2:] for one in found.values()])]
    if paper := {at: quoted for at, group in enumerate(own) if (quoted := reported.for_recipe(group)[0])}:
        series.append(Series("paper reports", paper, dashed=True))
    return line_chart(own[0].benchmark, COLUMNS[key], "Top-1, %", series, [_setting(g.settings[key]) for g in own])
