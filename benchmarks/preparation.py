"""`harness prepare` on NTU-format files, beside the peer's parsing and cleaning. Both are whole commands."""

import functools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Figures, Row, watching_memory
from benchmarks.ntu_files import write_clips

NTU120_CLIPS = 114_480


def _ours(bench: Bench, source: Path) -> Figures:
    store = bench.new_output()
    with watching_memory() as peaks:
        ran = bench.python("-m", "harness", "prepare", "ntu120", source, store, "--json")
    figures = {"files/s": ran.json()["clips"] / ran.seconds, "seconds": ran.seconds, "MiB": max(peaks)}
    figures["inspect"] = bench.python("-m", "harness", "inspect", store).seconds
    shutil.rmtree(store)
    return figures


def _peer(bench: Bench, source: Path, files: int) -> Figures:
    settings = json.dumps({"source": str(source), "folder": str(bench.new_output())})
    return {"files/s": files / bench.python("-m", "benchmarks.peer", "prepare", bench.peer, settings).seconds}


def preparation(bench: Bench) -> Iterator[Row]:
    for files in (400, 4_000):
        source = write_clips(bench.folder / f"raw-{files}", files // 2, files // 2, classes=120, seed=files)
        sides = {
            "ours": functools.partial(_ours, bench, source),
            "peer": functools.partial(_peer, bench, source, files),
        }
        mine, other = (figures["files/s"] for figures in bench.in_turns(sides).values())
        yield Row(f"{files:,} files", f"{mine:,.0f} files/s", f"{other:,.0f}", f"{mine / other:.1f}×")
    found = _ours(bench, write_clips(bench.folder / "raw-all", NTU120_CLIPS // 2, NTU120_CLIPS // 2, classes=120))
    work = f"{NTU120_CLIPS:,} files, once; the peer's rate on {files:,}"
    yield Row(work, f"{found['files/s']:,.0f} files/s", f"{other:,.0f}", f"{found['files/s'] / other:.1f}×")
    yield Row("Its time, and peak memory over all processes", f"{found['seconds']:.0f} s, {found['MiB']:,.0f} MiB")
    yield Row("`harness inspect` on its store", f"{found['inspect']:.2f} s")
