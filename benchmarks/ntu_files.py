"""Generated files with the format, line lengths, clip lengths and mix of people of NTU RGB+D."""

import functools
import itertools
import os
from pathlib import Path

import numpy as np

from harness.readers.ntu import TRAINING_SUBJECTS

JOINT = "%.7g %.7g %.7g %.4f %.4f %.3f %.4f %.7g %.7g %.7g %.7g 2\n"
DISTINCT = 600  # further files are hard links to these, which spares the disk and not the parser


def is_mutual(action: int) -> bool:
    return 50 <= action <= 60 or action >= 106


def write_clips(
    folder: Path, train: int, test: int, classes: int = 60, all_mutual: bool = False, seed: int = 0
) -> Path:
    """The counts are for the split `xsub`. The actions are spread evenly, so each side has NTU's mix."""
    if folder.exists():
        return folder
    folder.mkdir(parents=True)
    random, written = np.random.default_rng(seed), {}
    for count, training in ((train, True), (test, False)):
        subjects = [subject for subject in range(1, 107) if (subject in TRAINING_SUBJECTS) == training]
        takes = itertools.product(range(1, 18), range(1, 4), subjects)
        for index, (setup, camera, subject) in zip(range(count), itertools.cycle(takes), strict=False):
            action = 1 + index * classes // count
            path = folder / f"S{setup:03}C{camera:03}P{subject:03}R{1 + index // 2703:03}A{action:03}.skeleton"
            people = 2 if all_mutual or is_mutual(action) else 1
            if original := written.get((people, index % DISTINCT)):
                os.link(original, path)
            else:
                path.write_text(_clip(people, random), newline="\r\n")
                written[people, index % DISTINCT] = path
    return folder


def _clip(people: int, random: np.random.Generator) -> str:
    frames = int(np.clip(random.lognormal(4.35, 0.38), 32, 300))  # a mean of about 83
    ghost = 8 if random.random() < 0.05 else 0  # frames in which the cleaning has a body to drop
    bodies = [_body(person, frames, random) for person in range(people + 1)]
    present = (bodies[: people + (frame < ghost)] for frame in range(frames))
    return f"{frames}\n" + "".join(f"{len(seen)}\n" + "".join(b(t) for b in seen) for t, seen in enumerate(present))


def _body(person: int, frames: int, random: np.random.Generator) -> "functools.partial[str]":
    pose = random.uniform(-1, 1, (25, 11)) * (0.25, 0.8, 0.1, 50, 80, 200, 200, 1, 1, 1, 1)
    centre = np.array([person, 0, 3, 250, 200, 1000, 500, 0, 0, 0, 0])
    fields = centre + pose + random.normal(0, 0.004, (frames, 25, 11)).cumsum(axis=0)
    return functools.partial(_lines, f"{72057594037931100 + person} 0 1 1 1 1 0 0.02764709 0.05745083 2\n25\n", fields)


def _lines(header: str, fields: np.ndarray, frame: int) -> str:
    return header + JOINT * 25 % tuple(fields[frame].ravel().tolist())
