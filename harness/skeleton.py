"""Layout: a skeleton's joints and tree. Bones, partitions, hops and body parts all derive from it."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, model_validator


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    joints: dict[str, str | None]  # each joint's parent, in the order of the data
    centre: str  # the joint that clips are centred on
    up: Literal["x", "y", "z"] = "y"

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        for joint in (self.centre, *self.joints.values()):
            if joint is not None and joint not in self.joints:
                raise ValueError(f"'{joint}' is not one of the joints")
        if list(self.joints.values()).count(None) != 1 or (self.hops() == len(self.joints)).any():
            raise ValueError("the joints must form one tree, with one root and no cycle")
        return self

    def index(self, joint: str) -> int:
        return list(self.joints).index(joint)

    def parents(self) -> list[int]:
        """Each joint's parent. The root is its own, so its bone is zero."""
        return [self.index(parent or joint) for joint, parent in self.joints.items()]

    def partitions(self) -> NDArray[np.float32]:
        """The adjacency A (3, V, V): self, inward and outward, for out[u] = Σ A[u, v] x[v]."""
        inward = self._inward()
        links = np.stack([np.eye(len(inward)), inward, inward.T])
        return (links / links.sum(axis=1, keepdims=True).clip(min=1)).astype(np.float32)

    def hops(self) -> NDArray[np.int64]:
        """(V, V): the number of bones between two joints."""
        return _distances(self._inward())

    def parts(self) -> NDArray[np.int64]:
        """(V,): a number per body part. Each unbranched chain that ends in a tip is one; the rest is the trunk."""
        inward = self._inward()
        degree = (inward | inward.T).sum(axis=0)
        unbranched = degree <= 2
        same_chain = _distances(inward & unbranched & unbranched[:, None]) < len(inward)
        tips = same_chain & (degree == 1)
        return np.where(tips.any(axis=1), tips.argmax(axis=1), -1)

    def _inward(self) -> NDArray[np.bool_]:
        """[parent, child] is true."""
        count = len(self.joints)
        return (np.arange(count)[:, None] == self.parents()) & ~np.eye(count, dtype=bool)


def _distances(links: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Shortest paths over undirected links (Floyd and Warshall). Unconnected joints are V apart."""
    distance = np.where(links | links.T, 1, len(links))
    np.fill_diagonal(distance, 0)
    for via in range(len(links)):
        distance = np.minimum(distance, distance[:, via, None] + distance[via])
    return distance


def _limb(side: str, parent: str, *joints: str) -> dict[str, str | None]:
    names = [f"{side}_{joint}" for joint in joints]
    return dict(zip(names, [parent, *names], strict=False))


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
