"""Whole studies through Tune and serially, the quick commands, and the cost of the full grid."""

import functools
from collections.abc import Iterator

from benchmarks.bench import ROOT, Bench, Figures, Row
from benchmarks.training import launch_arguments, make_store, peer
from harness.machine import usable_cores
from harness.readers.ntu import Ntu60

DEMO, FULL_GRID = ROOT / "configs/demo.yaml", ROOT / "configs/full_grid.yaml"


def _timed(bench: Bench, *arguments: object) -> Figures:
    """A launch gets a new output each time, unless its arguments name one."""
    fresh = [f"output={bench.new_output()}"] if "harness.launch" in arguments and "--help" not in arguments else []
    return {"seconds": bench.python(*arguments[:3], *fresh, *arguments[3:]).seconds}


def _tune_and_serial(bench: Bench, *arguments: object) -> tuple[float, float]:
    sides = {"tune": arguments, "serial": (*arguments, "--serial")}
    found = bench.in_turns({side: functools.partial(_timed, bench, *sides[side]) for side in sides})
    return found["tune"]["seconds"], found["serial"]["seconds"]


def tune(bench: Bench) -> Iterator[Row]:
    seeds = "experiments.seeds.grid.train.seed=[0,1,2,3]"
    arguments = launch_arguments(make_store(bench, 128, 4), bench.folder, "data.frames=64", "train.epochs=8", seeds)
    studies = {
        "The demo": ["-m", "harness.launch", DEMO],
        "Four short trainings at width 64": [word for word in arguments if not str(word).startswith("output=")],
    }
    for name, command in studies.items():
        through_tune, serial = _tune_and_serial(bench, *command)
        yield Row(
            f"{name} through Tune; `--serial`",
            f"{through_tune:.0f} s",
            f"{serial:.0f}",
            f"{serial / through_tune:.2f}×",
        )
    # With every core given to one trial, Tune has nothing to gain, and the difference is its own cost.
    through_tune, serial = _tune_and_serial(
        bench, "-m", "harness.launch", DEMO, "train.epochs=1", f"resources.cpu={usable_cores()}"
    )
    yield Row("Tune's own cost for each of 14 trials, Ray's start included", f"{(through_tune - serial) / 14:.2f} s")


def commands(bench: Bench) -> Iterator[Row]:
    again = ("-m", "harness.launch", DEMO, f"output={bench.new_output()}", "train.epochs=1")
    bench.python(*again, "--serial")
    seeds = f"experiments.ema.grid.train.seed={list(range(250))}"
    timed = {
        "`harness --help`": ("-m", "harness", "--help"),
        "`python -m harness.launch --help`": ("-m", "harness.launch", "--help"),
        "`--dry-run` of the full grid": ("-m", "harness.launch", FULL_GRID, "--dry-run"),
        "`--dry-run` of 1,018 cells": ("-m", "harness.launch", FULL_GRID, seeds, "--dry-run"),
        "Launching the finished demo again": again,
    }
    found = bench.in_turns({name: functools.partial(_timed, bench, *timed[name]) for name in timed})
    yield from (Row(name, f"{figures['seconds']:.2f} s") for name, figures in found.items())


def report(bench: Bench) -> Iterator[Row]:
    """Of the full grid's 22 cells, from trainings of a tiny network on a few clips."""
    tiny = ("model.width=4", "data.frames=2", "train.epochs=1", "train.ema_warmup=true", "train.batch_size=512")
    for clips in (1_650, 16_500):
        store, output = make_store(bench, 480, clips), bench.new_output()
        dataset = ("datasets.ntu60=null", f"datasets.ntu60.store={store}", f"output={output}")
        bench.python("-m", "harness.launch", FULL_GRID, *dataset, *tiny, "--serial")
        found = bench.in_turns({"": functools.partial(_timed, bench, "-m", "harness", "report", output)})[""]
        yield Row(f"`harness report` on the full grid, {clips:,} test clips", f"{found['seconds']:.2f} s")


def full_grid(bench: Bench) -> Iterator[Row]:
    """A projection on both sides: ours by `--estimate`, the peer's from its training speed alone."""
    plan = bench.python("-m", "harness.launch", FULL_GRID, "--estimate", "--json").json()
    speed = peer(bench, make_store(bench, 64, 4), frames=150, tuned=False)["clips/s"]
    hours = plan["cells"] * 90 * Ntu60.splits["xsub"][0] / speed / 3600
    work = f"Full grid, projected; its {plan['cells']} cells one by one at the peer's speed"
    yield Row(work, f"{plan['hours']:,.0f} h", f"{hours:,.0f}", f"{hours / plan['hours']:.1f}×")
