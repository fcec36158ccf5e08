"""Users' own data and trained models, as whole commands at a usual size and, beside it, ten times that."""

import functools
import json
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from benchmarks.bench import Bench, Figures, Row
from harness.layouts import NTU
from tests import own_files

FRAMES = 60
SCALES = (1, 10)


def _clips(count: int, joints: int) -> dict[str, np.ndarray]:
    """Drifting poses. One clip in four has two people."""
    random, clips = np.random.default_rng(count), {}
    for number in range(count):
        people, frames = 1 + (number % 4 == 0), random.integers(FRAMES // 2, FRAMES * 3 // 2)
        drift = random.normal(0, 0.003, (people, frames, joints, 3)).cumsum(axis=1)
        clips[f"clip{number}"] = (random.uniform(0.2, 0.8, (people, 1, joints, 3)) + drift).round(4).astype(np.float32)
    return clips


def _source(bench: Bench, format: str, count: int) -> Path:
    """Write that many clips in a format, once. A process of its own gives the memory back afterwards."""
    if not (path := bench.folder / f"{format}{count}").exists():
        bench.python("-m", "benchmarks.own_data", path, format, count)
    return path


def _write_source(path: Path, format: str, count: int) -> None:
    path.mkdir()
    clips = _clips(count, 18 if format == "kinetics" else 25)
    match format:
        case "csv":
            own_files.write_csv(path / "poses.csv", own_files.csv_table(clips, NTU))
        case "npy":
            own_files.write_npy(path, clips)
        case "pyskl":
            own_files.write_pyskl(path / "poses.pkl", clips)
        case "ctrgcn-npz":
            own_files.write_npz(path / "poses.npz", clips)
        case _:
            write = own_files.write_kinetics if format == "kinetics" else own_files.write_openpose
            for id, points in clips.items():
                write(path / "clap" / f"{id}.json", points.swapaxes(0, 1))


def _cost(bench: Bench, *arguments: object) -> Figures:
    """NEW stands for a folder that each turn gets afresh, and NAME for its name."""
    fresh = str(bench.new_output())
    ran = bench.python(
        "-m",
        "harness",
        *(str(argument).replace("NEW", fresh).replace("NAME", Path(fresh).name) for argument in arguments),
    )
    return {"seconds": ran.seconds, "MiB": ran.peak_mib}


def _row(bench: Bench, work: str, *commands: list[object]) -> Row:
    found = bench.in_turns({str(at): functools.partial(_cost, bench, *words) for at, words in enumerate(commands)})
    return Row(work, *("{seconds:.1f} s, {MiB:,.0f} MiB".format(**figures) for figures in found.values()))


def _store(bench: Bench, count: int) -> Path:
    store = bench.folder / f"own{count}.store"
    bench.python("-m", "harness", "prepare", "npy", _source(bench, "npy", count), store, "--layout", "ntu")
    return store


def reading(bench: Bench) -> Iterator[Row]:
    for format, count in {
        "csv": 1000,
        "npy": 1000,
        "pyskl": 1000,
        "ctrgcn-npz": 1000,
        "kinetics": 1000,
        "openpose": 200,
    }.items():
        layout = ["--layout", "ntu"] * (format == "npy")
        commands = (["prepare", format, _source(bench, format, count * scale), "NEW", *layout] for scale in SCALES)
        yield _row(bench, f"`prepare {format}`, {count:,} clips", *commands)
    yield _row(
        bench,
        "`init` on that CSV",
        *(["init", _source(bench, "csv", 1000 * s), "--out", "NEW/NAME.yaml"] for s in SCALES),
    )
    yield _row(bench, "`inspect`, 1,000 clips", *(["inspect", _store(bench, 1000 * s)] for s in SCALES))
    yield _row(bench, "`show`, of 1,000 clips", *(["show", _store(bench, 1000 * s), "0"] for s in SCALES))


def _recording(bench: Bench, frames: int) -> Path:
    np.save(path := bench.folder / f"recording{frames}.npy", np.resize(_clips(2, 25)["clip1"], (frames, 25, 3)))
    return path


def _scores(bench: Bench, clips: int) -> list[object]:
    random, names = np.random.default_rng(clips), [f"test_{number}" for number in range(clips)]
    files = [bench.folder / f"scores{clips}-{stream}.pkl" for stream in range(4)]
    for file in files:
        file.write_bytes(
            pickle.dumps(dict(zip(names, random.normal(size=(clips, 60)).astype(np.float32), strict=True)))
        )
    (labels := bench.folder / f"labels{clips}.pkl").write_bytes(pickle.dumps((names, random.integers(60, size=clips))))
    return [*files, "--labels", labels]


def predicting(bench: Bench) -> Iterator[Row]:
    """With four fused streams as `harness init` sizes them for 100 clips."""
    study = bench.new_output() / "small.yaml"
    bench.python("-m", "harness", "init", _store(bench, 100), "--out", study)
    settings = yaml.safe_load(study.read_text())
    settings["recipe"]["train"]["epochs"] = 1  # in the file, since an override would make another study
    study.write_text(yaml.safe_dump(settings))
    bench.python("-m", "harness.launch", study, "--serial")
    yield _row(bench, "`predict`, one clip", *(["predict", study, _source(bench, "npy", s)] for s in SCALES))
    yield _row(bench, "`predict`, 200 clips", *(["predict", study, _source(bench, "npy", 200 * s)] for s in SCALES))
    windowed = (["predict", study, _recording(bench, 9000 * s), "--window", FRAMES] for s in SCALES)
    yield _row(bench, "`predict --window 60`, 9,000 frames", *windowed)
    yield _row(bench, "`evaluate`, 200 test clips", *(["evaluate", study, _store(bench, 1000 * s)] for s in SCALES))
    yield _row(bench, "`fuse`, four pickles of 16,487 clips", *(["fuse", *_scores(bench, 16_487 * s)] for s in SCALES))
    yield _row(bench, "`export`", ["export", study, bench.folder / "small.onnx"])
    speeds = json.loads(bench.python("-m", "benchmarks.serving", study, bench.folder / "small.onnx").stdout)
    yield from (Row(name, f"{milliseconds:.1f} ms a clip") for name, milliseconds in speeds.items())


if __name__ == "__main__":
    _write_source(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
