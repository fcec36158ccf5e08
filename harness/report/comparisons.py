"""The tables of accuracy: the paper's Tables 1 to 4 and 6 to 8, and one for any other experiment."""

from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from harness.artifacts import decay_label
from harness.report import reported, roles
from harness.report.charts import Series, line_chart
from harness.report.document import Block, Figure, Number, Table, Value, number
from harness.report.findings import Findings
from harness.report.groups import Group, arena, sorted_out, varied
from harness.report.statistics import difference, verdicts

ABLATED = {
    "variant",
    "train.ema",
    *(f"model.{key}" for key in ("name", "ssre", "mra", "mja", "mcr", "drop_path", "descriptor", "mcr_mode")),
}
SINGLE_KEYS = {
    "data.stream": (3, "Streams"),
    "model.drop_path": (7, "DropPath, p_max"),
    "train.ema": (8, "EMA decay, α"),
}
COLUMNS = {
    "data.stream": "Stream",
    "model.drop_path": "p_max",
    "train.ema": "α",
    "variant": "Variant",
    "model.name": "Model",
}
TICK = "✓"

Row = dict[str, Value]
Reported = Callable[[Group], tuple[float | None, float | None]]


def comparisons(findings: Findings, groups: Sequence[Group]) -> Iterator[Block]:
    numbered: list[tuple[int, Block]] = []
    compared: set[str] = set()  # score files
    for table, title, chosen in _model_tables(findings, groups):
        rows = _model_rows(findings, chosen, with_absent=table != 4)
        if len(rows) > 1 or rows[0].get("Paper reports"):
            compared |= _files(chosen)
            caption = _on(chosen) + " Each model's row is its cell that is nearest to the study's recipe."
            numbered.append((table, Table.of(f"table{table}", f"Table {table}. {title}", caption, rows)))
    for own in sorted_out(groups, lambda group: group.cell.experiment):
        if not _files(own) <= compared or own[0].cell.experiment.startswith("ablation"):
            numbered += _experiment(findings, own)
    yield from (block for _, block in sorted(numbered, key=lambda pair: pair[0]))


def _files(groups: Sequence[Group]) -> set[str]:
    return {run.result.scores for group in groups for run in group.runs}


def _model_tables(findings: Findings, groups: Sequence[Group]) -> Iterator[tuple[int, str, list[Group]]]:
    """The paper compares models on NTU, then on other datasets, then on each dataset's other splits."""
    chosen = [group for own in sorted_out(groups, lambda g: g.arena) for group in roles.models(findings.study, own)]
    datasets = [sorted_out(own, lambda g: g.arena) for own in sorted_out(chosen, lambda group: group.arena.dataset)]
    leading = [next((own for own in splits if own[0].arena.split == "xsub"), splits[0]) for splits in datasets]
    first = [own for own in leading if own[0].facts.format.startswith("ntu")]
    first = first or [own for own in leading if reported.place(own[0]) not in reported.MODELS][:1]
    tables = [
        (1, "Models", first),
        (2, "Datasets", [own for own in leading if own not in first]),
        (4, "Benchmarks", _on_every_split(datasets)),
    ]
    yield from ((table, title, [g for own in heaps for g in own]) for table, title, heaps in tables if heaps)


def _on_every_split(datasets: list[list[list[Group]]]) -> list[list[Group]]:
    """Of the datasets with several splits, the models that more than one has, if any."""
    heaps = []
    for splits in (splits for splits in datasets if len(splits) > 1):
        names = [name for own in splits for name in {group.recipe.model.name for group in own}]
        heaps += [[group for group in own if names.count(group.recipe.model.name) > 1] or own for own in splits]
    return heaps


def model_name(group: Group) -> str:
    name = group.recipe.model.name
    variant = group.settings.get("variant", name)
    return name if variant == name else f"{name} ({variant})"


def _model_rows(findings: Findings, chosen: Sequence[Group], with_absent: bool) -> list[Row]:
    streams = len({group.stream for group in chosen}) > 1

    def labels(group: Group) -> Row:
        return {"Model": model_name(group), "Stream": group.stream if streams else None}

    measured, rows = dict(zip(chosen, _rows(findings, chosen, labels, reported.for_model), strict=True)), list[Row]()
    for own in sorted_out(chosen, lambda group: group.arena):
        rows += [measured[g] | {"Parameters, M": Number(g.runs[0].result.parameters / 1e6, ".3g")} for g in own]
        known = {group.recipe.model.name for group in own if reported.for_model(group)[0]}
        for name, top1 in reported.MODELS.get(reported.place(own[0]), {}).items() if with_absent else ():
            if name not in known:
                rows.append(
                    {
                        "Benchmark": rows[-1]["Benchmark"],
                        "Model": name,
                        "Paper reports": Number(top1),
                        "Runs": "not run",
                    }
                )
    return rows


def _experiment(findings: Findings, own: list[Group]) -> Iterator[tuple[int, Block]]:
    name, keys = own[0].cell.experiment, varied(own)
    planned = [
        key
        for key, values in findings.study.experiments[name].grid.items()
        if len(values) > 1 and key in own[0].settings
    ]
    table, title = SINGLE_KEYS.get(planned[0], (0, "")) if len(planned) == 1 else (0, "")
    table, title = (6, "Ablation") if not table and planned and set(planned) <= ABLATED else (table, title)
    own = [group for heap in sorted_out(own, lambda group: group.arena) for group in heap]

    def labels(group: Group) -> Row:
        row: Row = {COLUMNS.get(key, key): _setting(group.settings[key]) for key in planned or keys}
        return (row or {"Model": group.recipe.model.name}) | (_switches(group) if table == 6 else {})

    fixed = [f"{key} is {value}" for key, value in own[0].settings.items() if key not in planned]
    caption = " ".join([_on(own), *[f"Throughout, {', '.join(fixed)}."] * bool(fixed), *_fusion_weights(findings, own)])
    rows = _rows(findings, own, labels, reported.for_recipe if table else lambda _: (None, None))
    file, heading = (
        (f"table{table}-{name}", f"Table {table}. {title}") if table else (f"experiment-{name}", f"Experiment “{name}”")
    )
    yield table or 10, Table.of(file, heading, f"The experiment “{name}”. " * bool(table) + caption, rows)
    if table in (7, 8):
        panels = [_curve(heap, planned[0]) for heap in sorted_out(own, lambda group: group.arena)]
        yield (
            table,
            Figure(f"curve-{name}", title, "Top-1 with its 95% interval. The values are evenly spaced.", panels),
        )


def _setting(value: object) -> str:
    return decay_label(value) if isinstance(value, float) else str(value)


def _switches(group: Group) -> Row:
    model, ema = group.recipe.model, group.recipe.train.ema
    mark = TICK if model.descriptor == "energy" else "mean"
    on = {"MJA": model.mja and mark, "MCR": model.mcr and mark, "DropPath": model.drop_path, "EMA": ema}
    return {name: _setting(value) if value else "" for name, value in on.items()}


def _on(groups: Sequence[Group]) -> str:
    streams = {group.stream for group in groups}
    return (
        f"On {'; '.join(dict.fromkeys(g.benchmark for g in groups))}"
        + f", {min(streams)} stream" * (len(streams) == 1)
        + "."
    )


def _fusion_weights(findings: Findings, own: Sequence[Group]) -> Iterator[str]:
    fused = [group for group in own if group.is_fusion]
    if fused and findings.study.experiments[own[0].cell.experiment].fit_weights:
        yield "Fusion is a sum of softmax scores, with weights fitted on clips held out of the training split."
    elif fused:
        weights = (
            f"{run.result.stream} {weight:g}" for run, weight in max((g.runs[0].members for g in fused), key=len)
        )
        yield f"Fusion is a sum of softmax scores with fixed weights: {', '.join(weights)}."


def _rows(findings: Findings, groups: Sequence[Group], labels: Callable[[Group], Row], paper: Reported) -> list[Row]:
    references = [roles.reference(findings.study, group, groups) for group in groups]
    differences = [
        None
        if other is group
        else difference(group.hits(), other.hits(), _reruns(findings, group), bool(group.trials & other.trials))
        for group, other in zip(groups, references, strict=True)
    ]
    several, named = len({group.arena for group in groups}) > 1, {other: labels(other) for other in references}
    has_hard = any(group.facts.hard for group in groups)
    rows = []
    for group, other, found, verdict in zip(groups, references, differences, verdicts(differences), strict=True):
        (top1, hard), is_reference = (
            paper(group),
            any(found and r is group for r, found in zip(references, differences, strict=True)),
        )
        unclear = sum(r.arena == group.arena for r in named) > 1
        row: Row = {"Benchmark": group.benchmark if several else None, **labels(group), "Top-1": group.top1()}
        row |= {"Paper reports": number(top1)}
        row |= {"Hard classes": group.hard_mean()} if has_hard else {"Mean class": group.mean_class()}
        row |= {"Paper reports, hard": number(hard) if group.facts.hard else None}
        row |= {
            "Against": ", ".join(v for v in list(named[other].values())[:2] if isinstance(v, str) and v)
            if found and unclear
            else None,
            "Δ top-1": number(found and found.points, "+z.2f"),
            "p, clips": number(found and found.p_clips, "p"),
            "p, seeds": number(found and found.p_seeds, "p"),
            "Verdict": verdict or ("reference" if is_reference else None),
            "Runs": group.size,
        }
        rows.append(row)
    return rows


def _reruns(findings: Findings, group: Group) -> list[float]:
    """The test top-1 of each seed of the baselines that found the hard classes."""
    by_seed: dict[int, list[float]] = {}
    for run in findings.singles:
        if run.cell.role == "baseline" and arena(run.cell.benchmark) == group.arena:
            by_seed.setdefault(run.result.seed, []).append(run.result.test_top1 or 0)
    return [sum(folds) / len(folds) for folds in by_seed.values()]


def _curve(own: Sequence[Group], key: str) -> Element:
    own = sorted(own, key=lambda group: group.settings[key])
    found = [top1 for group in own if (top1 := group.top1())]
    series = [Series("harness", dict(enumerate(one.mean for one in found)), [(one.low, one.high) for one in found])]
    if paper := {at: quoted for at, group in enumerate(own) if (quoted := reported.for_recipe(group)[0])}:
        series.append(Series("paper reports", paper, dashed=True))
    return line_chart(
        own[0].benchmark, COLUMNS[key], "Top-1, %", series, [_setting(group.settings[key]) for group in own]
    )
