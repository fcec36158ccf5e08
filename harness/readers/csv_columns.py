"""What the columns of a CSV file hold, by their names."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness.errors import Damaged
from harness.skeleton import MAX_JOINTS, plain_name, squeezed_name

TEXT_COLUMNS = {  # each with the names that stand in for it, in order of preference
    "clip": ("clip", "clip_id", "clip_name", "video", "video_id", "video_name", "sequence", "sequence_id"),
    "frame": ("frame", "frame_id", "frame_idx", "frame_index", "frame_number", "frame_no", "frame_num"),
    "person": ("person", "person_id", "track", "track_id", "body", "body_id", "person_idx", "person_index"),
    "label": ("label", "action", "class", "label_id"),
    "subject": (
        "subject", "subject_id", "participant", "participant_id", "subject_name", "subject_no", "subj", "subj_id",
        "performer", "performer_id", "signer", "signer_id", "patient", "patient_id",
    ),
    "split": ("split",),
}  # fmt: skip
CONFIDENCES = (  # in order of preference
    "score", "conf", "confidence", "visibility", "likelihood", "v", "vis", "visible", "scores", "confidences",
    "prob", "probability", "certainty", "reliability", "presence", "c", "p", "s",
)  # fmt: skip
COORDINATE = re.compile(r"(?!(?:bounding_|b)?box_)(.+)_([xyz])")
NUMBERED = re.compile(r"^([xyz])_?(\d+)$")  # x1, y1, z1


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]  # as they are written
    texts: dict[str, int]  # the column of each of TEXT_COLUMNS that it has
    joints: dict[str, dict[str, int]]  # the column of each joint's x, y, z and score
    unknown: list[int]  # columns that are named after a joint without a score, and could be its score


def has_coordinates(names: list[str]) -> bool:
    """Whether a row of cells is a header: it names the x and y of two joints at least."""
    return sum(_plain(name).endswith(("_x", "_y")) for name in names) >= 4


def understand(path: Path, line: int, delimiter: str, names: list[str]) -> Header:
    """Find the meaning of each column of a header."""
    plain = [_plain(name) for name in names]
    joints: dict[str, dict[str, int]] = {}
    for column, name in enumerate(plain):
        if found := COORDINATE.fullmatch(name):
            joints.setdefault(found[1], {})[found[2]] = column
    if len(joints) > MAX_JOINTS:
        raise Damaged(path, f"it has {len(joints):,} joints, and the limit is {MAX_JOINTS:,}", line)

    texts = _text_columns(names)
    used = set(texts.values())
    used.update(column for columns in joints.values() for column in columns.values())
    unknown: list[int] = []
    others = {column: name for column, name in enumerate(names) if column not in used}
    for joint, by_word in _columns_named_after(list(joints), others).items():
        if word := next((word for word in CONFIDENCES if word in by_word), None):
            joints[joint]["score"] = by_word[word]
            used.add(by_word[word])
        else:
            unknown += by_word.values()

    counts = Counter(plain)
    if twice := [plain[column] for column in sorted(used) if counts[plain[column]] > 1]:
        raise Damaged(path, f"the column {twice[0]} comes twice", line)
    return Header(line, delimiter, names, texts, joints, unknown)


def _plain(name: str) -> str:
    return NUMBERED.sub(r"joint\2_\1", plain_name(name))


def _text_columns(names: list[str]) -> dict[str, int]:
    squeezed = [squeezed_name(name) for name in names]
    texts = {}
    for key, aliases in TEXT_COLUMNS.items():
        for alias in map(squeezed_name, aliases):
            if alias in squeezed:
                texts[key] = squeezed.index(alias)
                break
    return texts


def _columns_named_after(joints: list[str], names: dict[int, str]) -> dict[str, dict[str, int]]:
    """For each joint, find the columns whose name is the joint's with a word before or after it, by that word.

    Such are `nose_prob`, `noseScore` and `conf_nose`; and for `landmark_3` also `c3` or `visibility_3`.
    """
    spellings = {}
    for joint in joints:
        if number := re.fullmatch(r"(?:joint|landmark|keypoint|kpt?|point|lm|[a-z])_?(\d+)", joint):
            spellings[number[1]] = joint
    spellings |= {squeezed_name(joint): joint for joint in joints}

    found: dict[str, dict[str, int]] = {}
    for column, name in names.items():
        words = _words(name)
        # The longest name of a joint wins: left_eye_inner_score is not the left eye's.
        for length in range(len(words) - 1, 0, -1):
            start = "".join(words[:length])
            end = "".join(words[-length:])
            if start in spellings:
                joint, rest = spellings[start], words[length:]
            elif end in spellings:
                joint, rest = spellings[end], words[:-length]
            else:
                continue
            found.setdefault(joint, {})["_".join(rest)] = column
            break
    return found


def _words(name: str) -> list[str]:
    """Split a name at punctuation, before a capital that follows a small letter, and around numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())
