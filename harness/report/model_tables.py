"""The paper's Tables 1, 2 and 4: models on NTU, on other datasets, and on each dataset's other splits."""

from collections.abc import Iterator, Sequence

from harness.report import reported, roles
from harness.report.document import Number, Table
from harness.report.findings import Findings
from harness.report.groups import Group, sorted_out
from harness.report.rows import Row, accuracy_rows, on, score_files, too_few_seeds

Heaps = list[list[Group]]  # one for each benchmark


def model_tables(findings: Findings, groups: Sequence[Group]) -> Iterator[tuple[int, Table, list[Group]]]:
    """Each with its number, and the groups that it shows."""
    chosen = [group for own in sorted_out(groups, lambda g: g.arena) for group in roles.models(findings.study, own)]
    chosen = [group for group in chosen if not group.is_swept]
    datasets = [sorted_out(own, lambda g: g.arena) for own in sorted_out(chosen, lambda group: group.arena.dataset)]
    leading = [next((own for own in splits if own[0].arena.split == "xsub"), splits[0]) for splits in datasets]
    first = [own for own in leading if own[0].facts.format.startswith("ntu")]
    first = first or [own for own in leading if reported.place(own[0]) not in reported.MODELS][:1]
    others = [own for own in leading if own not in first]
    for table, title, heaps in ((1, "Models", first), (2, "Datasets", others), (4, "Benchmarks", _splits(datasets))):
        shown = [group for own in heaps for group in own]
        rows = _rows(findings, heaps, with_absent=table != 4) if score_files(shown) else []
        if len(rows) > 1:
            caption = " ".join(_caption(heaps, rows))
            yield table, Table.of(f"table{table}", f"Table {table}. {title}", caption, rows), shown


def _caption(heaps: Heaps, rows: list[Row]) -> Iterator[str]:
    yield on([group for own in heaps for group in own])
    yield "Each model's row is its cell that is nearest to the study's recipe, and never one value of a sweep."
    for own in heaps:
        if labels := own[0].condition_labels:
            yield f"On {own[0].benchmark}, every row has {', '.join(labels)}."
    yield from too_few_seeds(rows)


def _splits(datasets: list[Heaps]) -> Heaps:
    """Of the datasets with several splits, the models that more than one has, if any."""
    heaps = []
    for splits in (splits for splits in datasets if len(splits) > 1):
        names = [name for own in splits for name in {group.network for group in own}]
        heaps += [[group for group in own if names.count(group.network) > 1] or own for own in splits]
    return heaps


def _rows(findings: Findings, heaps: Heaps, with_absent: bool) -> list[Row]:
    absent = {own[0]: reported.absent(own) if with_absent else {} for own in heaps}
    streams = {group.stream for own in heaps for group in own} | ({"bone"} if any(absent.values()) else set())

    def labels(name: str, stream: str) -> Row:
        return {"Model": name, "Stream": stream if len(streams) > 1 else None}

    measured = accuracy_rows(findings, {g: labels(g.name, g.stream) for own in heaps for g in own}, reported.for_model)
    rows: list[Row] = []
    for own in heaps:
        for group in own:
            size = Number(group.runs[0].result.parameters / 1e6, ".3g") if group.runs else None
            rows.append(measured[group] | {"Parameters, M": size})
        for name, top1 in absent[own[0]].items():
            quoted: Row = {"Paper reports": Number(top1), "Runs": "not run"}
            rows.append({"Benchmark": rows[-1]["Benchmark"]} | labels(name, "bone") | quoted)
    return rows
