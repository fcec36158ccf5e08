"""Clips as files in each format for users' own data."""

import json
import pickle

import numpy as np

from harness.data.prepare import Source, prepare
from harness.layouts import SBU


def made_up_clips(count=6, joints=15, channels=3, people=2, seed=0):
    """{id: (people, frames, joints, channels)}, in which every other clip has one person."""
    random = np.random.default_rng(seed)
    shapes = [(1 + (people - 1) * (number % 2), 3 + number, joints, channels) for number in range(count)]
    return {f"clip{n}": random.uniform(0.1, 1, shape).round(3).astype(np.float32) for n, shape in enumerate(shapes)}


def csv_table(clips, layout=SBU, channels=("x", "y", "z"), label=lambda number: ("wave", "café")[number % 2]):
    """A header and rows of text."""
    header = ["clip", "frame", "person", "label", *(f"{joint}_{c}" for joint in layout.joints for c in channels)]
    rows = [
        [id, str(frame), str(person), label(number), *("" if np.isnan(v) else str(v) for v in pose.ravel())]
        for number, (id, points) in enumerate(clips.items())
        for person, track in enumerate(points)
        for frame, pose in enumerate(track)
    ]
    return [header, *rows]


def write_csv(path, table, delimiter=",", newline="\n", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(delimiter.join(row) + newline for row in table).encode(encoding))
    return path


def write_npy(folder, clips, label=lambda number: f"class{number % 2}"):
    for number, (id, points) in enumerate(clips.items()):
        (folder / label(number)).mkdir(parents=True, exist_ok=True)
        np.save(folder / label(number) / f"{id}.npy", points)
    return folder


def write_pyskl(path, clips, protocol=4, **fields):
    """Clips with three channels are 2D with scores if `img_shape` is given. The last two are for testing."""
    records = [
        {"frame_dir": id, "label": number % 2, "total_frames": points.shape[1], "keypoint": points}
        | ({"keypoint": points[..., :2], "keypoint_score": points[..., 2]} | fields if fields else {})
        for number, (id, points) in enumerate(clips.items())
    ]
    split = {"xsub_train": list(clips)[:-2], "xsub_val": list(clips)[-2:]}
    path.write_bytes(pickle.dumps({"split": split, "annotations": records}, protocol))
    return path


def write_npz(path, clips, classes=60, duplicate=False):
    x = np.zeros((len(clips), 300, 2, 25, 3), np.float32)
    for row, points in zip(x, clips.values(), strict=True):
        row[: points.shape[1], : 2 if duplicate else len(points)] = points.swapaxes(0, 1)
    x, y = x.reshape(len(x), 300, 150), np.eye(classes)[np.arange(len(x)) % 2]
    np.savez(path, x_train=x[:-2], y_train=y[:-2], x_test=x[-2:], y_test=y[-2:])
    return path


def write_openpose(folder, frames):
    """From each frame's list of poses (joints, 3)."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, poses in enumerate(frames):
        people = [{"person_id": [-1], "pose_keypoints_2d": pose.ravel().tolist()} for pose in poses]
        (folder / f"video_{number:012}_keypoints.json").write_text(json.dumps({"version": 1.3, "people": people}))
    return folder


def write_kinetics(path, frames, label="clap"):
    skeletons = [[{"pose": p[:, :2].ravel().tolist(), "score": p[:, 2].tolist()} for p in poses] for poses in frames]
    data = [{"frame_index": number, "skeleton": poses} for number, poses in enumerate(skeletons, start=1)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"data": data, "label": label, "label_index": 7}))
    return path


def stored(format, source, **options):
    return prepare(Source(format, str(source), **options), source.with_name(f"{source.name}.store"))


class RunsCode:
    """Unpickling it would create the file."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")
