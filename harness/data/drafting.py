"""Guesses the tree and the up axis of an unknown skeleton: from its joints' names, and else from their distances."""

import re

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Points
from harness.readers.poses import mean_of_seen
from harness.skeleton import Layout, squeezed_name

# Each part of the body with its other names.
SPELLINGS = {
    "pelvis": ("hips", "midhip", "hipcentre", "hipcenter", "spinebase", "sacrum"),
    "spine": ("spinemid", "torso", "spinenavel", "abdomen", "belly"),
    "chest": ("thorax", "spinechest", "spineshoulder", "shouldercentre", "shouldercenter"),
    "clavicle": ("collar",),
    "upperarm": ("arm",),
    "forearm": ("lowerarm",),
    "thigh": ("upleg", "upperleg"),
    "shin": ("leg", "lowerleg", "calf"),
    "toe": ("toes", "toebase", "bigtoe", "footindex"),
}
TRUNK = ("pelvis", "spine", "chest", "neck", "head", "nose")
ARM = ("clavicle", "shoulder", "upperarm", "elbow", "forearm", "wrist", "hand")
LEG = ("hip", "thigh", "knee", "shin", "ankle", "foot", "toe")
# Each chain of parts, with what its start hangs from, in order of preference. A part hangs from the one before it.
CHAINS = (
    (TRUNK, ()),
    (ARM, ("chest", "neck", "spine", "head", "nose", "pelvis")),
    (LEG, ("pelvis", "spine", "chest", "shoulder", "neck", "head", "nose")),
    (("eye", "ear"), ("nose", "head", "neck")),
    (("heel",), ("ankle", "foot", "knee")),
)
TOP_DOWN = ("head", "nose", "neck", "shoulder", "chest", "spine", "pelvis", "hip", "knee", "ankle", "foot")

PARTS = {part: part for chain, _ in CHAINS for part in chain}
PARTS |= {spelling: part for part, spellings in SPELLINGS.items() for spelling in spellings}
SIDE = r"(left|right|l|r)?"
JOINT = re.compile(rf"(?:mixamorig)?{SIDE}({'|'.join(PARTS)}){SIDE}")
STEADY = 1.6  # a known layout fits if its bones cost at most this many times the cheapest tree's

Costs = NDArray[np.float64]


def draft_parents(joints: list[str], poses: Points) -> dict[str, str | None]:
    """Find each joint's parent, from its name where that is known, and else from the poses (poses, joints, axes)."""
    costs = _link_costs(poses)
    parts = _named_parts(joints)
    trunk = [parts[part, ""] for part in TRUNK if (part, "") in parts]
    root = trunk[0] if trunk else int(costs.sum(axis=1).argmin())

    # The left side is tied to the right only where nothing else is left.
    sides = np.array([_side(joint) for joint in joints])
    costs[sides[:, None] * sides < 0] += costs.max()
    for child, parent in _named_links(parts):
        costs[child, parent] = costs[parent, child] = -1

    parents = _cheapest_tree(costs, root)
    return {joint: None if at == root else joints[parents[at]] for at, joint in enumerate(joints)}


def draft_up(joints: list[str], poses: Points) -> str:
    """Find the axis that runs from the lowest part of the body that is named to the highest."""
    parts = _named_parts(joints)
    levels = [[index for (part, _), index in parts.items() if part == level] for level in TOP_DOWN]
    levels = [level for level in levels if level]
    is_2d = poses.shape[-1] == 2
    if len(levels) > 1:
        upwards = mean_of_seen(poses[:, levels[0]], axis=1) - mean_of_seen(poses[:, levels[-1]], axis=1)
        upwards = upwards[~np.isnan(upwards[:, 0])]
        if len(upwards):
            typical = np.median(upwards, axis=0)
            axis = 1 if is_2d else int(np.abs(typical).argmax())
            return ("" if typical[axis] > 0 else "-") + "xyz"[axis]
    if is_2d:
        return "-y"
    sides = np.fmax.reduce(poses, axis=1) - np.fmin.reduce(poses, axis=1)
    return "xyz"[int(np.nanmedian(sides, axis=0).argmax())]


def misfit(layout: Layout, poses: Points) -> float:
    """Compare a layout's bones with those of the tree that suits the poses best. It is 1 if they are as steady."""
    costs = _link_costs(poses)
    joints = np.arange(len(costs))
    cheapest = costs[joints, _cheapest_tree(costs, root=0)].sum()
    return float(costs[joints, layout.parents()].sum() / cheapest) if cheapest else np.inf


def _named_parts(joints: list[str]) -> dict[tuple[str, str], int]:
    """Index the joints whose names are known by their part and their side, which is `l`, `r` or empty."""
    parts: dict[tuple[str, str], int] = {}
    for index, joint in enumerate(joints):
        if found := JOINT.fullmatch(squeezed_name(joint)):
            side = (found[1] or found[3] or "")[:1]
            part = PARTS[found[2]]
            parts.setdefault(("pelvis", "") if (part, side) == ("hip", "") else (part, side), index)
    return parts


def _side(joint: str) -> int:
    """Return 1 for a joint on the left, −1 for one on the right, and else 0."""
    if re.search(r"left|(^|_)l(_|$)", joint):
        return 1
    if re.search(r"right|(^|_)r(_|$)", joint):
        return -1
    return 0


def _named_links(parts: dict[tuple[str, str], int]) -> list[tuple[int, int]]:
    """Link each known joint to the nearest part above it that the skeleton has, on its own side or in the middle."""
    links = []
    for (part, side), index in parts.items():
        chain, anchors = next((chain, anchors) for chain, anchors in CHAINS if part in chain)
        above = [*reversed(chain[: chain.index(part)]), *anchors]
        found = [parts[key] for other in above for key in ((other, side), (other, "")) if key in parts]
        if found:
            links.append((index, found[0]))
    return links


def _link_costs(poses: Points) -> Costs:
    """Rate each pair of joints. Two on one bone are close, and stay equally far apart."""
    rows = []
    for joint in range(poses.shape[1]):
        distances = np.ma.masked_invalid(np.linalg.norm(poses - poses[:, joint, None], axis=-1))
        rows.append(distances.mean(axis=0) + 3 * distances.std(axis=0))
    masked = np.ma.stack(rows)
    costs = masked.filled(2 * masked.max() + 1)
    np.fill_diagonal(costs, 0)
    return costs


def _cheapest_tree(costs: Costs, root: int) -> list[int]:
    """Find each joint's parent in the minimum spanning tree, by Prim's algorithm. The root is its own."""
    parents = np.full(len(costs), root)
    nearest = costs[root].copy()
    joined = np.arange(len(costs)) == root
    while not joined.all():
        joint = int(np.where(joined, np.inf, nearest).argmin())
        joined[joint] = True
        closer = ~joined & (costs[joint] < nearest)
        parents[closer] = joint
        nearest[closer] = costs[joint][closer]
    return parents.tolist()
