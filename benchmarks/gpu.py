"""Everything that needs a GPU, without Ray: `python -m benchmarks.gpu --data data --peer CHECKOUT`.

It checks parity, trains SBU and NW-UCLA, and times each speed-up. A step that fails or runs out of time
becomes a row that says so, and the exit code is then 1.
"""

import functools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.bench import ROOT, Bench, Failed, Row, print_rows
from benchmarks.parity import SPEEDUPS, TOLERANCE
from benchmarks.training import CTR_GCN, epoch_figures, launch_arguments, make_store, peer

Step = Callable[[], Row]
STUDIES = {"SBU fold 1": ("sbu_fold1", "sbu", "sbu"), "NW-UCLA": ("ucla", "ucla", "nw-ucla")}


def parity(bench: Bench, device: str, name: str) -> Row:
    bench.python("-m", "harness", "prepare", "synthetic", "default", "synthetic")
    error = bench.python("-m", "benchmarks.parity", "synthetic", device, name).json()
    if not error < TOLERANCE:
        raise Failed(f"differs from the CPU by {error:.2g}")
    return Row(f"Parity, {name}", f"{error:.2g}", f"below {TOLERANCE}")


def real_data(bench: Bench, title: str, *overrides: str) -> Row:
    config, dataset, folder = STUDIES[title]
    place = (f"datasets.{dataset}.source={bench.data / folder}", f"output={bench.new_output()}", "data.stream=joint")
    ran = bench.python(
        "-m", "harness.launch", ROOT / f"configs/{config}.yaml", *place, *overrides, "--serial", "--json"
    )
    return Row(f"{title}, joint stream", f"top-1 {ran.json()['results'][0]['top1']:.1f} in {ran.seconds:.0f} s")


def speed(bench: Bench, store: Path, name: str, trials: int, *overrides: str) -> float:
    """Clips a second at 150 frames, summed over trials that share the device."""
    settings = (*CTR_GCN, f"gpu_speedups={json.dumps(SPEEDUPS[name])}", "resources.cpu=2", "--serial", *overrides)
    outputs = [bench.new_output() for _ in range(trials)]
    waits = [bench.start(*launch_arguments(store, output, *settings)) for output in outputs]
    return sum(epoch_figures(output, wait())["clips/s"] for output, wait in zip(outputs, waits, strict=True))


def steps(bench: Bench, device: str) -> Iterator[tuple[str, Step]]:
    """In order of importance, since time may run out. On a CPU this is a small rehearsal."""
    on_gpu, (*quick, compiled) = device == "cuda", SPEEDUPS
    store = make_store(bench, 1024 if on_gpu else 32, 16)
    rehearsal = () if on_gpu else ("train.epochs=3", "resources.gpu=0")

    @functools.cache
    def peer_speed(tuned: bool) -> float:
        return peer(bench, store, 150, tuned, device)["clips/s"]

    def timed(name: str, trials: int = 1) -> Row:
        # More epochs when trials share the device, so that the timed ones overlap.
        ours = speed(bench, store, name, trials, f"train.epochs={2 + 2 * trials}", *rehearsal)
        row = Row(f"150 frames, {name}, {trials} at once", f"{ours:,.0f} clips/s")
        if bench.peer is None:
            return row
        shipped, tuned = peer_speed(False), peer_speed(True)
        return Row(*row[:2], f"{shipped:,.1f}; tuned {tuned:,.1f}", f"{ours / shipped:.1f}×; {ours / tuned:.1f}×")

    for name in quick if on_gpu else quick[:1]:
        yield f"Parity, {name}", functools.partial(parity, bench, device, name)
        yield f"Speed, {name}", functools.partial(timed, name)
    for title in STUDIES:
        speedups = f"gpu_speedups={json.dumps(SPEEDUPS[quick[-1]])}"
        yield title, functools.partial(real_data, bench, title, speedups, "train.epochs=50", *rehearsal)
    yield "Several trials", functools.partial(timed, quick[-1], 4 if on_gpu else 2)
    if on_gpu:
        yield f"Speed, {compiled}", functools.partial(timed, compiled)
        yield f"Parity, {compiled}", functools.partial(parity, bench, device, compiled)


def main(
    data: Annotated[Path, typer.Option(exists=True, help="The folder that holds sbu/ and nw-ucla/.")] = Path("data"),
    peer: Annotated[Path | None, typer.Option(exists=True, help="A checkout of Uason-Chen/CTR-GCN.")] = None,
    seconds: Annotated[int, typer.Option(help="Whatever is still running then is stopped.")] = 570,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="A small run on the CPU.")] = False,
) -> None:
    if not rehearse and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU. --rehearse runs the same steps, smaller, on the CPU.")
    failures = []

    def rows(bench: Bench) -> Iterator[Row]:
        for title, step in steps(bench, "cpu" if rehearse else "cuda"):
            try:
                yield step()
            except Failed as error:
                typer.echo(f"{title}: {error}", err=True)
                failures.append(title)
                yield Row(title, f"FAILED: {str(error).strip().splitlines()[-1][:200]}")

    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        bench = Bench(Path(folder), peer and peer.resolve(), data.resolve(), 1, deadline=time.monotonic() + seconds)
        print_rows(f"{'CPU' if rehearse else torch.cuda.get_device_name()}, torch {torch.__version__}", rows(bench))
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
