"""The built-in layouts, and layout files."""

from pathlib import Path

from pydantic import ValidationError

from harness.config import describe
from harness.errors import HarnessError, suggest
from harness.plain_yaml import read_yaml
from harness.skeleton import Layout, squeezed_name


def _limb(side: str, parent: str, *joints: str) -> dict[str, str | None]:
    names = [f"{side}_{joint}" for joint in joints]
    return dict(zip(names, [parent, *names], strict=False))


def _both(joint: str, parent: str) -> dict[str, str | None]:
    return {f"{side}_{joint}": parent.format(side) for side in ("left", "right")}


NTU = Layout(
    name="ntu",
    centre="spine_mid",
    joints={
        "spine_base": "spine_mid",
        "spine_mid": "spine_shoulder",
        "neck": "spine_shoulder",
        "head": "neck",
        **_limb("left", "spine_shoulder", "shoulder", "elbow", "wrist", "hand"),
        **_limb("right", "spine_shoulder", "shoulder", "elbow", "wrist", "hand"),
        **_limb("left", "spine_base", "hip", "knee", "ankle", "foot"),
        **_limb("right", "spine_base", "hip", "knee", "ankle", "foot"),
        "spine_shoulder": None,
        # A fingertip hangs from the thumb in the field's graph, and checkpoints depend on it.
        "left_hand_tip": "left_thumb",
        "left_thumb": "left_hand",
        "right_hand_tip": "right_thumb",
        "right_thumb": "right_hand",
    },
)

SBU = Layout(
    name="sbu",
    centre="torso",
    joints={
        "head": "neck",
        "neck": "torso",
        "torso": None,
        **_limb("left", "neck", "shoulder", "elbow", "hand"),
        **_limb("right", "neck", "shoulder", "elbow", "hand"),
        **_limb("left", "torso", "hip", "knee", "foot"),
        **_limb("right", "torso", "hip", "knee", "foot"),
    },
)

UCLA = Layout(
    name="ucla",
    centre="spine",
    joints={
        "hip_centre": "spine",
        "spine": "shoulder_centre",
        "shoulder_centre": None,
        "head": "shoulder_centre",
        **_limb("left", "shoulder_centre", "shoulder", "elbow", "wrist", "hand"),
        **_limb("right", "shoulder_centre", "shoulder", "elbow", "wrist", "hand"),
        **_limb("left", "hip_centre", "hip", "knee", "ankle", "foot"),
        **_limb("right", "hip_centre", "hip", "knee", "ankle", "foot"),
    },
)

# Pose estimators give image coordinates, in which y points down.
COCO = Layout(
    name="coco17",
    centre="left_hip",
    up="-y",
    joints={
        "nose": None,
        **_both("eye", "nose"),
        **_both("ear", "{}_eye"),
        **_both("shoulder", "nose"),
        **_both("elbow", "{}_shoulder"),
        **_both("wrist", "{}_elbow"),
        **_both("hip", "{}_shoulder"),
        **_both("knee", "{}_hip"),
        **_both("ankle", "{}_knee"),
    },
)

_OPENPOSE_ARMS = {
    "nose": "neck",
    "neck": None,
    **_limb("right", "neck", "shoulder", "elbow", "wrist"),
    **_limb("left", "neck", "shoulder", "elbow", "wrist"),
}
_OPENPOSE_FACE = {"right_eye": "nose", "left_eye": "nose", "right_ear": "right_eye", "left_ear": "left_eye"}

OPENPOSE = Layout(
    name="openpose18",
    centre="neck",
    up="-y",
    joints={
        **_OPENPOSE_ARMS,
        **_limb("right", "right_shoulder", "hip", "knee", "ankle"),
        **_limb("left", "left_shoulder", "hip", "knee", "ankle"),
        **_OPENPOSE_FACE,
    },
)

BODY_25 = Layout(
    name="body25",
    centre="neck",
    up="-y",
    joints={
        **_OPENPOSE_ARMS,
        "mid_hip": "neck",
        **_limb("right", "mid_hip", "hip", "knee", "ankle"),
        **_limb("left", "mid_hip", "hip", "knee", "ankle"),
        **_OPENPOSE_FACE,
        **_limb("left", "left_ankle", "big_toe", "small_toe"),
        "left_heel": "left_ankle",
        **_limb("right", "right_ankle", "big_toe", "small_toe"),
        "right_heel": "right_ankle",
    },
)

MEDIAPIPE_POSE = Layout(
    name="mediapipe_pose",
    centre="left_hip",
    up="-y",
    joints={
        "nose": None,
        **_limb("left", "nose", "eye_inner", "eye", "eye_outer"),
        **_limb("right", "nose", "eye_inner", "eye", "eye_outer"),
        **_both("ear", "{}_eye_outer"),
        "mouth_left": "nose",
        "mouth_right": "nose",
        **_both("shoulder", "nose"),
        **_both("elbow", "{}_shoulder"),
        **_both("wrist", "{}_elbow"),
        **_both("pinky", "{}_wrist"),
        **_both("index", "{}_wrist"),
        **_both("thumb", "{}_wrist"),
        **_both("hip", "{}_shoulder"),
        **_both("knee", "{}_hip"),
        **_both("ankle", "{}_knee"),
        **_both("heel", "{}_ankle"),
        **_both("foot_index", "{}_ankle"),
    },
)

MEDIAPIPE_HAND = Layout(
    name="mediapipe_hand",
    centre="wrist",
    up="-y",
    joints={
        "wrist": None,
        **_limb("thumb", "wrist", "cmc", "mcp", "ip", "tip"),
        **_limb("index_finger", "wrist", "mcp", "pip", "dip", "tip"),
        **_limb("middle_finger", "wrist", "mcp", "pip", "dip", "tip"),
        **_limb("ring_finger", "wrist", "mcp", "pip", "dip", "tip"),
        **_limb("pinky", "wrist", "mcp", "pip", "dip", "tip"),
    },
)

LAYOUTS = {layout.name: layout for layout in (NTU, SBU, UCLA, COCO, OPENPOSE, BODY_25, MEDIAPIPE_POSE, MEDIAPIPE_HAND)}
_SPELLINGS = {squeezed_name(name): layout for name, layout in LAYOUTS.items()} | {"coco": COCO, "nwucla": UCLA}


def find_layout(given: str) -> Layout:
    """A built-in's name, or a file."""
    if built_in := _SPELLINGS.get(squeezed_name(given)):
        return built_in
    path = Path(given).expanduser()
    if not path.is_file():
        raise HarnessError(f"The layout '{given}' is neither a file nor built in. {suggest(given, LAYOUTS)}")
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise HarnessError(f"{path} should hold `joints`, each with its parent: {{pelvis: null, spine: pelvis}}")
    try:
        return Layout.model_validate({"name": path.stem} | document)
    except ValidationError as error:
        raise HarnessError(f"{path}: {describe(error)}") from None


def describe_count(joints: int) -> str:
    """For an error about data that has only a number of joints to go by."""
    names = [name for name, layout in LAYOUTS.items() if len(layout.joints) == joints]
    if not names:
        return f"{joints} joints"
    return f"{joints} joints (as {' and '.join(names)} {'has' if len(names) == 1 else 'have'})"
