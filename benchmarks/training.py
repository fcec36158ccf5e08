"""Training and evaluation, by whole epochs of `python -m harness.launch`, beside the peer on the same clips."""

import functools
import json
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import ROOT, Bench, Figures, Ran, Row
from benchmarks.ntu_files import write_clips
from harness.artifacts import Record
from harness.catalogue import KINDS
from harness.data.store import Store

# The allocator settings that help the peer as they help us.
TUNED_MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1"
CTR_GCN = ("model.name=ctr_gcn",)


def make_store(bench: Bench, train: int, test: int, all_mutual: bool = False) -> Path:
    name = f"ntu-{train}-{test}-{all_mutual}"
    source = write_clips(bench.folder / name, train, test, all_mutual=all_mutual, seed=train)
    bench.python("-m", "harness", "prepare", "ntu60", source, f"{name}.store")
    return bench.folder / f"{name}.store"


def launch_arguments(store: Path, output: Path, *overrides: str) -> list[object]:
    """One training of the full grid's recipe."""
    alone = ["experiments=null", "hard_classes=null", "train.ema_warmup=true", "train.lr=0.01", "evaluate_every=999"]
    dataset = ["datasets.ntu60=null", f"datasets.ntu60.store={store}", f"output={output}"]
    return ["-m", "harness.launch", ROOT / "configs/full_grid.yaml", *alone, *dataset, *overrides]


def epoch_figures(output: Path, ran: Ran) -> Figures:
    """From the middle epochs, which have a checkpoint and no evaluation."""
    record = Record.model_validate_json(next(output.glob("trials/*/trial.json")).read_bytes())
    seconds = statistics.median(epoch.seconds for epoch in record.history[1:-1])
    return {"clips/s": record.train_clips / seconds, "seconds": seconds, "MiB": ran.peak_mib}


def ours(bench: Bench, store: Path, *overrides: str, **variables: str) -> Figures:
    output = bench.new_output()
    ran = bench.python(*launch_arguments(store, output, "train.epochs=4", "--serial", *overrides), **variables)
    return epoch_figures(output, ran)


def start_peer(
    bench: Bench, store: Path, frames: int, mode: str, device: str = "cpu", evaluate: bool = False
) -> Callable[[], Ran]:
    """Start the official code, in the mode `shipped`, `tuned` or `compiled`."""
    settings = {"npz": str(_as_npz(store)), "frames": frames, "mode": mode, "device": device, "evaluate": evaluate}
    variables = {} if mode == "shipped" else {"GLIBC_TUNABLES": TUNED_MALLOC}
    return bench.start("-m", "benchmarks.peer", "network", bench.peer, json.dumps(settings), **variables)


def peer(bench: Bench, store: Path, frames: int, tuned: bool, evaluate: bool = False) -> Figures:
    ran = start_peer(bench, store, frames, "tuned" if tuned else "shipped", evaluate=evaluate)()
    return ran.json() | {"MiB": ran.peak_mib}


@functools.cache
def _as_npz(folder: Path) -> Path:
    """The store's clips in the peer's format."""
    store = Store(folder)
    bodies, frames = store.column("bodies"), store.column("frames")
    clips = np.split(np.concatenate(list(store.points())), np.cumsum(bodies * frames * 75)[:-1])
    x = np.zeros((len(clips), 300, 2, 75), np.float32)
    for padded, clip, count, length in zip(x, clips, bodies, frames, strict=True):
        padded[:length, :count] = np.nan_to_num(clip).reshape(count, length, 75).swapaxes(0, 1)
    arrays = {"x": x.reshape(-1, 300, 150), "y": np.eye(60)[store.column("label")]}
    sides = {f"{k}_{side}": a[store.rows("xsub", side)] for k, a in arrays.items() for side in ("train", "test")}
    np.savez(folder.with_suffix(".npz"), **sides)
    return folder.with_suffix(".npz")


def speed_row(work: str, mine: Figures, other: Figures, figure: str = "clips/s") -> Row:
    return Row(work, f"{mine[figure]:,.1f} clips/s", f"{other[figure]:,.1f}", f"{mine[figure] / other[figure]:.2f}×")


def _trained(bench: Bench, store: Path, *overrides: str) -> Path:
    output = bench.new_output()
    bench.python(*launch_arguments(store, output, "train.epochs=1", "--serial", *overrides))
    return next(output.glob("trials/*"))


def probe(bench: Bench, job: str, trial: Path) -> Figures:
    return bench.python("-m", "benchmarks.probes", job, trial).json()


def training(bench: Bench) -> Iterator[Row]:
    return _beside_peer(bench, all_mutual=False, sizes=((64, 128), (150, 64)))


def two_people(bench: Bench) -> Iterator[Row]:
    return _beside_peer(bench, all_mutual=True, sizes=((64, 96),))


def _beside_peer(bench: Bench, all_mutual: bool, sizes: tuple[tuple[int, int], ...]) -> Iterator[Row]:
    for frames, clips in sizes:
        store, setting = make_store(bench, clips, 4, all_mutual), f"data.frames={frames}"
        sides = {
            "ours": functools.partial(ours, bench, store, *CTR_GCN, setting),
            "shipped": functools.partial(peer, bench, store, frames, tuned=False),
        }
        if not all_mutual:
            sides["tuned"] = functools.partial(peer, bench, store, frames, tuned=True)
        found, work = bench.in_turns(sides), f"{frames} frames, {'two people' if all_mutual else 'NTU mix'}"
        yield speed_row(f"`ctr_gcn`, {work}; peer as shipped", found["ours"], found["shipped"])
        if not all_mutual:
            yield speed_row("The same; peer at its best", found["ours"], found["tuned"])
        mine, other = found["ours"]["MiB"], found["shipped"]["MiB"]
        yield Row(
            "Peak memory of the process; peer as shipped", f"{mine:,.0f} MiB", f"{other:,.0f}", f"{mine / other:.1%}"
        )


def models(bench: Bench) -> Iterator[Row]:
    kinds = {"ctr_gcn": CTR_GCN, "BatchNorm": ("model.norm=batch",), "GroupNorm": ("model.norm=group",)}
    for frames, clips in ((64, 128), (150, 64)):
        store, setting = make_store(bench, clips, 4), f"data.frames={frames}"
        found = bench.in_turns({k: functools.partial(ours, bench, store, setting, *kinds[k]) for k in kinds})
        plain = found.pop("ctr_gcn")["seconds"]
        for norm, figures in found.items():
            work, seconds = f"Epoch of `ma_stgcn` with {norm}, {frames} frames; `ctr_gcn`", figures["seconds"]
            yield Row(work, f"{seconds:.2f} s", f"{plain:.2f}", f"{seconds / plain:.2f}×")
        spent = probe(bench, "overhead", _trained(bench, store, *CTR_GCN, setting))["seconds"]
        yield Row(
            f"Data path and checkpoint, {frames} frames; the epoch",
            f"{spent:.3f} s",
            f"{plain:.2f}",
            f"{spent / plain:.1%}",
        )


def networks(bench: Bench) -> Iterator[Row]:
    """Each at its default size, with its own optimiser."""
    for frames, clips in ((16, 64), (64, 32)):
        store, settings = make_store(bench, clips, 4), (f"data.frames={frames}", "train.lr=null", "train.epochs=3")
        names = [name for name in KINDS if name != "te_stgcn"]
        found = bench.in_turns({n: functools.partial(ours, bench, store, *settings, f"model.name={n}") for n in names})
        for name, figures in found.items():
            yield Row(f"`{name}`, {frames} frames", f"{figures['clips/s']:,.1f} clips/s, {figures['MiB']:,.0f} MiB")


def evaluation(bench: Bench) -> Iterator[Row]:
    for frames, clips in ((64, 128), (150, 64)):
        store = make_store(bench, 16, clips)
        trial = _trained(bench, store, *CTR_GCN, f"data.frames={frames}")
        found = bench.in_turns(
            {
                "ours": functools.partial(probe, bench, "evaluate", trial),
                "shipped": functools.partial(peer, bench, store, frames, tuned=False, evaluate=True),
            }
        )
        yield speed_row(f"Batches of 16, {frames} frames; peer as shipped", *found.values())
        yield speed_row("The same, one clip at a time", *found.values(), figure="single clips/s")


def sharing(bench: Bench) -> Iterator[Row]:
    for clips in (2_000, 20_000):
        trial = _trained(bench, make_store(bench, clips, 4), "model.width=4", "data.frames=4", "train.batch_size=64")
        found = probe(bench, "private_memory", trial)
        work = f"Private memory for reading {clips:,} clips; their size"
        yield Row(
            work, f"{found['MiB']:.0f} MiB", f"{found['data MiB']:,.0f}", f"{found['MiB'] / found['data MiB']:.0%}"
        )
