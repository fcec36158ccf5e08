"""configs/full_grid.yaml on generated files of NTU60's real size: the real network, as far as its first steps."""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.bench import ROOT, Bench, Failed, Figures, Row, watching_memory
from benchmarks.ntu_files import write_clips
from harness.artifacts import Order
from harness.data.store import Store
from harness.machine import keep_freed_memory, usable_cores
from harness.readers.ntu import Ntu60
from harness.study.estimate import finish_time
from harness.study.hard_classes import by_name
from harness.study.plan import make_plan
from harness.study.progress import read_status
from harness.study.spec import PAPER_HARD_CLASSES, load_study
from harness.study.state import State
from harness.training.checkpoint import Checkpoints
from harness.training.loop import Run
from harness.trial import Trial

FULL_GRID = ROOT / "configs/full_grid.yaml"
STEPS = 2  # that are timed, after one that is not
LAUNCH_SECONDS = 60


def _gigabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9


def _trials(store: Path) -> list[Trial]:
    """The baselines cannot finish here, so the others take the paper's hard classes."""
    state = State(make_plan(load_study(FULL_GRID)), {"ntu60": Store(store)})
    state.hard = dict.fromkeys(state.plan.benchmarks, by_name(PAPER_HARD_CLASSES, Ntu60.classes, "ntu60"))
    state.resolve()
    return list(state.trials.values())


def first_steps(trial: Trial) -> Figures:
    """On one core, as each has while there are more trials than cores."""
    keep_freed_memory()
    torch.set_num_threads(1)
    run, train = Run(trial, torch.device("cpu")), trial.recipe.train
    clips, bodies, ends = train.batch_size * train.accumulate, [], []
    for step, group in enumerate(itertools.islice(run.batches.groups(run.train_rows, run.weights(), 1), STEPS + 1)):
        assert run.learner.step(group, step, train.lr / 100).isfinite().all()
        bodies.append(sum(len(batch.present) for batch in group))
        ends.append(time.perf_counter())
    run.learner.probabilities(run.batches.in_order(run.train_rows[:clips]), trial.decays[0])
    # Time goes with the number of bodies, which a few steps sample badly.
    people = run.batches.bodies.mean()
    training = (ends[-1] - ends[0]) / sum(bodies[1:]) * people
    scoring = (time.perf_counter() - ends[-1]) / run.batches.bodies[run.train_rows[:clips]].sum() * people
    evaluations = sum(train.evaluates(epoch + 1, trial.evaluate_every) for epoch in range(train.epochs))
    scored = evaluations * len(trial.decays) * len(run.scored_rows[trial.evaluated_on])
    scored += len(run.scored_rows["test"]) * bool(trial.held_out)
    hours = (train.epochs * len(run.train_rows) * training + scored * scoring) / 3600
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Checkpoints(Order(trial=trial, output=Path(folder))).save(run.learner, [])
        return {"clips/s": 1 / training, "hours": hours, "checkpoint MB": 1000 * _gigabytes(Path(folder))}


def full_size(bench: Bench) -> Iterator[Row]:
    source, output = write_clips(bench.folder / "ntu60", *Ntu60.splits["xsub"]), bench.new_output()
    store = bench.folder / "ntu60.store"
    with watching_memory() as peaks:
        ran = bench.python("-m", "harness", "prepare", "ntu60", source, store, "--json")
    work = f"Preparing {ran.json()['clips']:,} files, {_gigabytes(source):.1f} GB"
    yield Row(work, f"{ran.seconds:.0f} s, {max(peaks):,.0f} MiB; a store of {_gigabytes(store):.2f} GB")

    launch = ("-m", "harness.launch", FULL_GRID, "datasets.ntu60=null", f"datasets.ntu60.store={store}")
    with watching_memory() as peaks:
        wait = bench.start(*launch, f"output={output}", interrupt_after=LAUNCH_SECONDS)
        time.sleep(LAUNCH_SECONDS - 1)
        status, _ = read_status(output)
        wait()
    if not status or not (running := sum(trial.state == "running" for trial in status.trials)):
        raise Failed("The launch had no trial running.")
    cache = f"a cache of {_gigabytes(bench.folder / 'cache'):.2f} GB"
    yield Row(f"The launch's first {LAUNCH_SECONDS} s, {running} trials at once", f"{max(peaks):,.0f} MiB; {cache}")

    trials, found, cores = _trials(store), [], usable_cores()
    for at in range(0, len(trials), cores):
        waits = [bench.start("-m", "benchmarks.full_size", one.model_dump_json()) for one in trials[at : at + cores]]
        found += [ran.json() | {"MiB": ran.peak_mib} for ran in (wait() for wait in waits)]
    for figure in ("clips/s", "MiB", "checkpoint MB", "hours"):
        values = [one[figure] for one in found]
        yield Row(f"Each of {len(trials)} trials, {figure}", f"{min(values):,.1f} to {max(values):,.1f}")
    waves = [[one["hours"] for t, one in zip(trials, found, strict=True) if bool(t.held_out) == b] for b in (1, 0)]
    hours, estimate = sum(finish_time(wave, cores) for wave in waves), bench.python(*launch, "--estimate", "--json")
    yield Row(
        "All of them, projected from those steps; `--estimate`", f"{hours:,.0f} h", f"{estimate.json()['hours']:,.0f}"
    )


if __name__ == "__main__":
    print(json.dumps(first_steps(Trial.model_validate_json(sys.argv[1]))))
