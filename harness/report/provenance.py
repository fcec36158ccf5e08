"""Where a study's figures come from."""

import io
from collections.abc import Iterator

from ruamel.yaml import YAML

from harness.report.document import Block, Bullets, Heading, Number, Paragraph, Table, Value, number
from harness.report.findings import Findings
from harness.report.rows import Row


def provenance(findings: Findings) -> Iterator[Block]:
    outline, records = findings.outline, findings.records
    hours = sum(epoch.seconds for record in records.values() for epoch in record.history) / 3600
    environments = (", ".join(map(" ".join, (r.environment | {"code": r.code}).items())) for r in records.values())
    commits = "".join(f" Commit of the {name}: {commit}." for name, commit in outline.commits.items())
    yield Bullets(
        [
            f"Last launched on {outline.launched}.{commits}",
            f"Cells: {len(outline.cells)}. Finished trainings: {len(records)}, which took {hours:,.2f} hours in all.",
            *(f"Ran with {environment}." for environment in dict.fromkeys(environments)),
        ]
    )
    header = ("Dataset", "Split", "Format", "Fingerprint", "Skeleton", "Classes", "Training clips", "Test clips")
    data: list[tuple[Value, ...]] = [
        (
            *benchmark,
            facts.format,
            facts.task.fingerprint,
            str(facts.task),
            *(Number(n, ",") for n in (len(facts.task.classes), facts.train, facts.test)),
        )
        for benchmark, facts in findings.benchmarks.items()
    ]
    yield Table("data", "Data", "A fingerprint is a hash of the clips, their classes and their skeleton.", header, data)
    if trainings := list(_trainings(findings).values()):
        caption = (
            "FLOPs are those of the matrix products and convolutions for one clip with every person present. "
            "A multiply-add counts as two, so halve them to compare with most papers."
        )
        yield Table.of("trainings", "Trainings", caption, trainings, folded=len(trainings) > 20)
    yield Heading("Config", 3)
    recipe = ", ".join(
        f"{key}={value}" for key, value in findings.study.recipe.resolved().flat().items() if value is not None
    )
    yield Paragraph(f"The recipe with its defaults, before variants and grids: {recipe}.")
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(outline.model_dump(include={"study"})["study"], text := io.StringIO())
    yield Paragraph(text.getvalue(), "code")


def _trainings(findings: Findings) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for run in findings.singles:
        result, train = run.result, run.cell.recipe.train
        row: Row = {
            "Trial": result.trial,
            "First cell": " ".join([result.experiment, *map(str, run.cell.point.values())]),
            "Optimiser": f"{train.optimizer} {train.lr:g}",
            "Parameters": Number(result.parameters, ","),
            "GFLOPs": number(result.flops and result.flops / 1e9, ".3g"),
            "Hours": Number(result.minutes / 60, ".3f"),
        }
        rows.setdefault(result.trial, row)
    return rows
