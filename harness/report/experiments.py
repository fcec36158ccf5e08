"""An experiment's table. By what it varies, that is the paper's Table 3, 6, 7 or 8, or one under its own name."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from harness.catalogue import SWITCHES
from harness.report import reported, roles
from harness.report.charts import Series, line_chart
from harness.report.document import Block, Figure, Table
from harness.report.findings import Findings
from harness.report.groups import Group, sorted_out, varied
from harness.report.rows import TICK, Quoted, Row, accuracy_rows, on, score_files, too_few_seeds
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
    """An experiment's table and curve, each with the table's number."""
    name = own[0].cell.experiment
    keys = varied(own)
    heaps = sorted_out(own, lambda group: group.arena)
    table, title = _papers_table(keys)
    labels: dict[Group, Row] = {}
    for heap in heaps:
        rows = {group: _ablated(findings, group, keys) if table == 6 else _labels(group, keys) for group in heap}
        if table == UNNUMBERED and (base := _outside_baseline(findings, heap, everyone)):
            columns = list(rows[heap[0]])
            labels[base] = dict.fromkeys(columns) | {columns[0]: base.name}
        labels |= rows
    quoted: Quoted = (lambda _: (None, None)) if table == UNNUMBERED else reported.for_recipe
    measured = list(accuracy_rows(findings, labels, quoted).values())
    caption = " ".join([*_caption(findings, own, keys), *too_few_seeds(measured)])
    if table == UNNUMBERED:
        yield table, Table.of(f"experiment-{name}", f"Experiment “{name}”", caption, measured)
        return
    caption = f"The experiment “{name}”. {caption}"
    yield table, Table.of(f"table{table}-{name}", f"Table {table}. {title}", caption, measured)
    if table in (7, 8):
        panels = [_curve(heap, keys[0]) for heap in heaps if score_files(heap)]
        caption = "Top-1 with its 95% interval. The values are evenly spaced."
        yield table, Figure(f"curve-{name}", title, caption, panels)


def _papers_table(keys: Sequence[str]) -> tuple[int, str]:
    """The number and title of the paper's table that varies these keys."""
    if len(keys) == 1 and keys[0] in BY_KEY:
        return BY_KEY[keys[0]]
    if keys and set(keys) <= ABLATED:
        return 6, "Ablation"
    return UNNUMBERED, ""


def _outside_baseline(findings: Findings, heap: Sequence[Group], everyone: Sequence[Group]) -> Group | None:
    """Another experiment's baseline, for rows that have none. It must have no condition that they lack."""
    if roles.baseline(findings.study, heap):
        return None
    suitable = [
        group
        for group in everyone
        if group.arena == heap[0].arena and all(group.conditions.items() <= row.conditions.items() for row in heap)
    ]
    return roles.baseline(findings.study, suitable)


def _setting(value: object) -> str:
    return decay_label(value) if isinstance(value, float) else str(value)


def _labels(group: Group, keys: Sequence[str]) -> Row:
    return {COLUMNS.get(key, key): _setting(group.settings[key]) for key in keys} or {"Model": group.name}


def _ablated(findings: Findings, group: Group, keys: Sequence[str]) -> Row:
    """A row's labels in an ablation: a mark for each of the paper's additions, and whatever else its variant sets."""
    model = group.recipe.model
    changes = findings.study.variants.get(group.settings.get("variant", ""), {})
    named = [key for key in keys if key not in MARKED]
    row = _labels(group, named) if named else {}

    settings = group.recipe.flat()
    if model.is_custom and "model.drop_path" not in changes | group.settings:
        settings["model.drop_path"] = 0  # nothing says that a user's network reads the recipe's
    for key, column in MARKED.items():
        if settings[key] is True:
            row[column] = TICK if model.descriptor == "energy" else "mean"
        else:
            row[column] = _setting(settings[key]) if settings[key] else None

    shown = {*MARKED, "model.descriptor"}
    if group.backbone == "ctr_gcn" and model.ssre and model.mra:
        shown.add("model.name")  # the marks tell te_stgcn from ma_stgcn
    others = [f"{key}={value}" for key, value in changes.items() if key not in shown]
    row["Other changes"] = ", ".join(others) or None
    return row


def _caption(findings: Findings, own: Sequence[Group], keys: Sequence[str]) -> Iterator[str]:
    yield on(own)
    if sizes := sorted({len(run.scores.labels) for group in own for run in group.runs if not group.tested}):
        count = f"{sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 1 else f"{sizes[0]:,}"
        yield f"Each run is scored on {count} held-out clips."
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
