"""What the `person` column of one clip's rows means: who has which slot, and whether the ids are only ranks."""

import re

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.own import MAX_PEOPLE

Numbers = NDArray[np.int64]


def slots_of(frames: Numbers, people: Numbers, where: str) -> Numbers:
    """Give each row, in order of time, a slot. Ids that never meet share one, as a tracker renames whom it loses."""
    _, first_rows, person = np.unique(people, return_index=True, return_inverse=True)
    last_frames = frames[first_rows]
    np.maximum.at(last_frames, person, frames)
    slots = np.zeros(len(first_rows), np.int64)
    busy_until: list[int] = []  # for each slot
    for one in np.argsort(first_rows):
        free = [slot for slot, end in enumerate(busy_until) if end < frames[first_rows[one]]]
        if free:
            slots[one] = free[0]
            busy_until[free[0]] = last_frames[one]
        elif len(busy_until) < MAX_PEOPLE:
            slots[one] = len(busy_until)
            busy_until.append(last_frames[one])
        else:
            raise Damaged(where, f"it has more than {MAX_PEOPLE} people at once, which is the limit")
    by_lowest_id = np.unique(slots, return_index=True)[1].argsort().argsort()
    return by_lowest_id[slots][person]


def could_be_ranks(frames: Numbers, people: Numbers, names: list[str]) -> bool:
    """Whether the ids may only count the detections: from 0 or 1 in every frame, or on and on through the clip.

    The rows are sorted by frame and person, and `people` are indices into `names`.
    """
    ids, person = np.unique(people, return_inverse=True)
    if len(ids) == len(people):
        return True
    found = [re.fullmatch(r"\D*(\d{1,9})", names[one]) for one in ids]
    if not all(found):
        return False
    numbers = np.array([int(match[1]) for match in found if match])[person]
    place_in_frame = np.arange(len(frames)) - np.searchsorted(frames, frames)
    return set((numbers - place_in_frame).tolist()) in ({0}, {1})


def counted_frames(people: Numbers) -> Numbers | None:
    """Number the frames of rows that have none: each person's n-th row is frame n.

    Return None if that could be wrong, because the people have unequal numbers of rows or only one each.
    """
    _, counts = np.unique(people, return_counts=True)
    if len(counts) > 1 and (counts.min() != counts.max() or counts[0] == 1):
        return None
    frames = np.empty(len(people), np.int64)
    frames[np.argsort(people, kind="stable")] = np.arange(len(people)) % counts[0]
    return frames
