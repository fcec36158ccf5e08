"""Layout: a skeleton's joints and tree. Bones, partitions, hops and body parts all derive from it."""

import re
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from harness.config import Settings
from harness.errors import suggest

MAX_JOINTS = 1000
LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])")

Pair = tuple[str, str]  # left, right


def plain_name(name: str) -> str:
    """One spelling for `Left Hip`, `left-hip` and `left_hip`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def squeezed_name(name: str) -> str:
    """One spelling for `leftEye` and `left_eye`."""
    return plain_name(name).replace("_", "")


class Layout(Settings):
    name: str
    joints: dict[str, str | None]  # each joint's parent, in the order of the data
    centre: str  # the joint that clips are centred on; the root, unless it is given
    up: Literal["x", "y", "z", "-x", "-y", "-z"] = "y"
    # These three are found from the joints' names, unless they are given.
    mirror: tuple[Pair, ...] | None = None
    shoulders: Pair | None = None
    hips: Pair | None = None

    @model_validator(mode="before")
    @classmethod
    def _centre_is_the_root(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(joints := values.get("joints"), dict):
            return {"centre": next((joint for joint, parent in joints.items() if parent is None), "")} | values
        return values

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if not 2 <= len(self.joints) <= MAX_JOINTS:
            raise ValueError(f"a layout has from 2 to {MAX_JOINTS:,} joints, not {len(self.joints):,}")
        for joint, parent in self.joints.items():
            if parent is not None and parent not in self.joints:
                raise ValueError(
                    f"'{parent}', the parent of '{joint}', is not one of the joints. {suggest(parent, self.joints)}"
                )
        for joint in self.joints:
            path = {joint: None}
            while (parent := self.joints[next(reversed(path))]) is not None:
                if parent in path:
                    cycle = [*list(path)[list(path).index(parent) :], parent]
                    raise ValueError(f"the joints must form a tree, and these form a cycle: {' > '.join(cycle)}")
                path[parent] = None
        if len(roots := [joint for joint, parent in self.joints.items() if parent is None]) > 1:
            raise ValueError(f"the joints must form one tree, and these have no parent: {', '.join(roots)}")
        for joint in (
            self.centre,
            *(j for pair in (*(self.mirror or ()), self.shoulders, self.hips) for j in pair or ()),
        ):
            if joint not in self.joints:
                raise ValueError(f"'{joint}' is not one of the joints. {suggest(joint, self.joints)}")
        if len(set(map(plain_name, self.joints))) < len(self.joints):
            raise ValueError("two joints differ only in case or punctuation")
        return self

    def __str__(self) -> str:
        return f"{self.name} ({len(self.joints)} joints)"

    def matches(self, other: "Layout") -> bool:
        """Whether data of one suits a network for the other."""
        return list(map(plain_name, self.joints)) == list(map(plain_name, other.joints))

    def joined(self, people: int) -> "Layout":
        """One tree for several people, one after another, in which the others' roots hang from the first's."""
        root = next(joint for joint, parent in self.joints.items() if parent is None)
        joints = {
            f"{person} {joint}": f"{person} {parent}" if parent is not None else f"0 {root}" if person else None
            for person in range(people)
            for joint, parent in self.joints.items()
        }
        return Layout(name=self.name, joints=joints, centre=f"0 {self.centre}", up=self.up)

    def pairs(self) -> tuple[Pair, ...]:
        """The joints that a mirror swaps."""
        if self.mirror is not None:
            return self.mirror
        spelt = {plain_name(re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", "_", joint)): joint for joint in self.joints}
        twins = {name: LEFT.sub(lambda side: "right" if side[0] == "left" else "r", name) for name in spelt}
        return tuple((spelt[left], spelt[right]) for left, right in twins.items() if left != right and right in spelt)

    def mirrored(self) -> list[int]:
        """The joint that each one becomes in a mirror."""
        twins = {joint: twin for pair in self.pairs() for joint, twin in (pair, pair[::-1])}
        return [self.index(twins.get(joint, joint)) for joint in self.joints]

    def torso(self) -> list[int] | None:
        """The left and right shoulder, then the left and right hip, if it has them."""
        shoulders, hips = (
            given or next((pair for pair in self.pairs() if word in pair[0].casefold()), None)
            for given, word in ((self.shoulders, "shoulder"), (self.hips, "hip"))
        )
        return [self.index(joint) for joint in (*shoulders, *hips)] if shoulders and hips else None

    def index(self, joint: str) -> int:
        return list(self.joints).index(joint)

    def parents(self) -> list[int]:
        """Each joint's parent. The root is its own, so its bone is zero."""
        order = {joint: index for index, joint in enumerate(self.joints)}
        return [order[joint if parent is None else parent] for joint, parent in self.joints.items()]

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

    def trunk(self) -> list[int]:
        """List the joints that data may be centred on: the centre, the root, and those where the tree branches."""
        inward = self._inward()
        is_trunk = ((inward | inward.T).sum(axis=0) > 2) | ~inward.any(axis=0)
        is_trunk[self.index(self.centre)] = True
        return np.flatnonzero(is_trunk).tolist()

    def tips(self) -> list[int]:
        """List the joints at the ends of limbs, which are no joint's parent."""
        return np.flatnonzero(~self._inward().any(axis=1)).tolist()

    def chain(self) -> list[int]:
        """The joints in an order that walks down each limb in turn."""
        parents = self.parents()

        def path(joint: int) -> list[int]:
            joints = [joint]
            while parents[joints[-1]] != joints[-1]:
                joints.append(parents[joints[-1]])
            return joints[::-1]

        return sorted(range(len(parents)), key=path)

    def front_view(self, planar: bool) -> tuple[int, int]:
        """The axes that run across and up a picture of the pose."""
        up = 1 if planar and self.up[-1] == "z" else "xyz".index(self.up[-1])
        return int(up == 0), up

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
