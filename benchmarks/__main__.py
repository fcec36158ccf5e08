"""`python -m benchmarks [NAME ...] --peer CHECKOUT`. Run it on an otherwise idle machine."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import accuracy, full_size, own_data, preparation, studies, training
from benchmarks.bench import Bench, print_rows
from harness.machine import usable_cores

WITH_PEER = (training.training, training.two_people, training.evaluation, preparation.preparation, studies.full_grid)
ALONE = (
    training.models,
    training.networks,
    training.sharing,
    studies.tune,
    studies.commands,
    studies.report,
    full_size.full_size,
    accuracy.accuracy,
)
OWN_DATA = (own_data.reading, own_data.predicting)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in WITH_PEER + ALONE + OWN_DATA}


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(BENCHMARKS)}.")] = None,
    peer: Annotated[Path | None, typer.Option(exists=True, help="A checkout of Uason-Chen/CTR-GCN.")] = None,
    data: Annotated[Path, typer.Option(help="The folder that holds sbu/, for `accuracy`.")] = Path("data"),
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each side takes.")] = 3,
) -> None:
    for name in names or BENCHMARKS:
        if name not in BENCHMARKS:
            raise typer.BadParameter(f"'{name}' is none of {', '.join(BENCHMARKS)}")
        if BENCHMARKS[name] in WITH_PEER and peer is None:
            raise typer.BadParameter(f"'{name}' needs --peer")
    print(f"{usable_cores()} cores;", ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "numpy")))
    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        bench = Bench(Path(folder), peer and peer.resolve(), data.resolve(), rounds)
        for name in names or BENCHMARKS:
            print_rows(name, BENCHMARKS[name](bench))


if __name__ == "__main__":
    typer.run(main)
