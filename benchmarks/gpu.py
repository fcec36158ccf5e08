"""Everything that needs a GPU, without Ray: `python -m benchmarks.gpu [STAGE ...] --data data --peer CHECKOUT`.

A stage that fails or runs out of time becomes a row that says so, and the exit code is then 1.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import torch
import typer
from safetensors.torch import load_file

from benchmarks.bench import ROOT, Bench, Failed, Ran, Row, print_rows
from benchmarks.parity import TOLERANCE
from benchmarks.training import epoch_figures, launch_arguments, make_store, start_peer
from harness.artifacts import Record
from harness.training.speedups import CANDIDATES

TIMED_CLIPS = 8192
SEEDS = (0, 1, 2)
FOLDERS = {"sbu": "sbu", "ucla": "nw-ucla"}


def parity(bench: Bench) -> Iterator[Row]:
    """Each set of speed-ups against the CPU."""
    bench.python("-m", "harness", "prepare", "synthetic", "default", "synthetic")
    waits = {
        speedups: bench.start("-m", "benchmarks.parity", "synthetic", "cuda", json.dumps(speedups))
        for speedups in CANDIDATES
    }
    for speedups, wait in waits.items():
        name = " + ".join(speedups) or "plain torch"
        error = wait().json()
        if not error < TOLERANCE:
            raise Failed(f"{name} differs from the CPU by {error:.2g}")
        yield Row(f"Distance from the CPU's steps, {name}", f"{error:.2g}", f"below {TOLERANCE}")


def speed(bench: Bench) -> Iterator[Row]:
    """Whole epochs with the default settings, beside the official code."""
    store = make_store(bench, TIMED_CLIPS, 16)
    rates = {}
    for name in ("ma_stgcn", "ctr_gcn"):
        output = bench.new_output()
        ran = bench.python(*launch_arguments(store, output, f"model.name={name}", "train.epochs=5", "--serial"))
        rates[name] = epoch_figures(output, ran)["clips/s"]
        used = _record(output).environment["speedups"]
        yield Row(f"`{name}` with {used}; {ran.seconds:.0f} s in all", f"{rates[name]:,.0f} clips/s")
    for mode in ("shipped", "tuned", "compiled") if bench.peer else ():
        official = start_peer(bench, store, 150, mode, "cuda")().json()["clips/s"]
        ratios = "; ".join(f"{name} {rate / official:.1f}×" for name, rate in rates.items())
        yield Row(f"The official CTR-GCN, {mode}", "", f"{official:,.0f} clips/s", ratios)


def accuracy(bench: Bench) -> Iterator[Row]:
    """The published studies as they are, for several seeds at once."""
    for study in FOLDERS:
        waits = [_start_study(bench, study, bench.new_output(), f"train.seed={seed}") for seed in SEEDS]
        runs = [wait() for wait in waits]
        for stream in ("joint", "joint_vel", "bone", "bone_vel", "fused"):
            means = [_mean_top1(ran, stream) for ran in runs]
            yield Row(f"`{study}`, {stream}, top-1 by seed", ", ".join(f"{mean:.1f}" for mean in means))
        yield Row(f"`{study}`, {len(SEEDS)} seeds at once", f"{max(ran.seconds for ran in runs):.0f} s")


def resuming(bench: Bench) -> Iterator[Row]:
    """A trial that is killed and launched again, beside one that is left alone."""
    whole, resumed = bench.new_output(), bench.new_output()
    settings = ("experiments=null", "model.drop_path=0.1", "train.epochs=70")
    wait = _start_study(bench, "ucla", whole, *settings)

    def is_halfway() -> bool:
        return any(resumed.glob("unfinished/*/epoch003*.pt"))

    _start_study(bench, "ucla", resumed, *settings, kill_when=is_halfway)()
    if any(resumed.glob("trials/*/trial.json")):
        raise Failed("the trial finished before it was killed")
    _start_study(bench, "ucla", resumed, *settings)()
    wait()
    first, second = (load_file(next(output.glob("trials/*/model.safetensors"))) for output in (whole, resumed))
    difference = max((first[name] - second[name]).abs().max().item() for name in first)
    used = _record(resumed).environment["speedups"]
    yield Row(f"Largest difference in a weight after a SIGKILL, with {used}", f"{difference:g}")


def sharing(bench: Bench) -> Iterator[Row]:
    """NW-UCLA's small trials, alone and several on one GPU."""
    for count in (1, 2, 4):
        outputs = [bench.new_output() for _ in range(count)]
        waits = [_start_study(bench, "ucla", output, "experiments=null", "train.epochs=70") for output in outputs]
        for wait in waits:
            wait()
        records = [_record(output) for output in outputs]
        rates = [one.train_clips / statistics.median(epoch.seconds for epoch in one.history) for one in records]
        yield Row(f"`ucla`, {count} at once", f"{sum(rates):,.0f} clips/s")


def _start_study(
    bench: Bench, study: str, output: Path, *overrides: str, kill_when: Callable[[], bool] | None = None
) -> Callable[[], Ran]:
    place = (f"datasets.{study}.source={bench.data / FOLDERS[study]}", f"output={output}")
    arguments = ("-m", "harness.launch", ROOT / f"configs/{study}.yaml", *place, *overrides, "--serial", "--json")
    return bench.start(*arguments, kill_when=kill_when)


def _mean_top1(ran: Ran, stream: str) -> float:
    """Over a study's folds."""
    return statistics.mean(row["top1"] for row in ran.json()["results"] if row["stream"] == stream)


def _record(output: Path) -> Record:
    return Record.model_validate_json(next(output.glob("trials/*/trial.json")).read_bytes())


STAGES = {stage.__name__: stage for stage in (parity, speed, resuming, accuracy, sharing)}


def main(
    stages: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(STAGES)}.")] = None,
    data: Annotated[Path, typer.Option(exists=True, help="The folder that holds sbu/ and nw-ucla/.")] = Path("data"),
    peer: Annotated[Path | None, typer.Option(exists=True, help="A checkout of Uason-Chen/CTR-GCN.")] = None,
    seconds: Annotated[int, typer.Option(help="Whatever is still running then is stopped.")] = 3600,
) -> None:
    if unknown := set(stages or ()) - STAGES.keys():
        raise typer.BadParameter(f"'{unknown.pop()}' is none of {', '.join(STAGES)}")
    if not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU.")
    failures = []

    def rows(bench: Bench) -> Iterator[Row]:
        for name in stages or STAGES:
            try:
                yield from STAGES[name](bench)
            except Failed as error:
                typer.echo(f"{name}: {error}", err=True)
                failures.append(name)
                yield Row(name, f"FAILED: {str(error).strip().splitlines()[-1][:200]}")

    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        bench = Bench(Path(folder), peer and peer.resolve(), data.resolve(), 1, deadline=time.monotonic() + seconds)
        print_rows(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", rows(bench))
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
