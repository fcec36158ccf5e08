"""The size of a training's data: from its store or, without one, from the benchmark's standard figures."""

from statistics import fmean
from typing import NamedTuple

from harness.errors import HarnessError
from harness.readers import READERS
from harness.readers.base import Clip
from harness.skeleton import Layout
from harness.study.holdout import SHARE
from harness.study.plan import Key
from harness.study.state import State


class Workload(NamedTuple):
    layout: Layout
    classes: tuple[str, ...]
    bodies: float  # in the average clip
    train: int
    evaluated: int


def workload(state: State, key: Key) -> Workload:
    dataset, split = key.benchmark
    if store := state.stores.get(dataset):
        (train, test), held = store.counts(split), len(state.held_out.get(key, ()))
        bodies = float(store.column("bodies").mean())
        return Workload(store.manifest.layout, store.manifest.classes, bodies, train - held, held or test)
    settings = state.plan.study.datasets[dataset]
    if settings.format is None or not READERS[settings.format].is_benchmark:
        raise HarnessError(f"datasets.{dataset}: an estimate needs its store. Run `harness prepare`, and give `store`.")
    reader = READERS[settings.format]
    if standard := reader.splits[split]:
        (train, test), bodies = standard, reader.bodies
    else:  # generated data has no standard size, but is quick to count
        made = reader(settings.source or "default")
        clips = [clip for part in made.parts for clip in made.read(part) if isinstance(clip, Clip)]
        train, bodies = sum(clip.in_train[split] for clip in clips), fmean(len(clip.points) for clip in clips)
        test = len(clips) - train
    held = 0 if key.holdout is None else round(SHARE * train)
    return Workload(reader.layout, reader.classes, bodies, train - held, held or test)
