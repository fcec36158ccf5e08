"""One class's MJA weights on a pose, beside its MCR matrix."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from harness.report.svg import BLUE, RED, drawing, label, paint, pixels, shade, tag
from harness.task import Task

SIDE, GAP, TOP = 100, 12, 22  # pixels
LEAST_SCALE = 0.2  # of an even share, so that nearly even maps look it


def motion_panel(name: str, task: Task, maps: Mapping[str, NDArray[Any]], together: bool) -> Element:
    joints, left = len(task.layout.joints) * (task.bodies if together else 1), GAP // 2
    kinds = [kind for kind in ("mja", "mcr") if kind in maps]
    parts = [label(left, 13, name, room=len(kinds) * (SIDE + GAP) - GAP, size=11, font_weight=600)]
    for kind in kinds:
        values = maps[kind] * joints
        if kind == "mja":
            parts += _skeleton(task, maps["pose"], values, left)
        else:
            parts.append(
                pixels(shade(BLUE, (values - values.min()) / max(np.ptp(values), LEAST_SCALE)), left, TOP, SIDE)
            )
            parts.append(tag("rect", x=left, y=TOP, width=SIDE, height=SIDE, fill="none", stroke="#ccc"))
        extent = f"{'w' if kind == 'mja' else 'S'} {values.min():.2f} to {values.max():.2f}"
        parts.append(label(left + SIDE / 2, TOP + SIDE + 14, extent, "middle", fill="#666"))
        left += SIDE + GAP
    return drawing(left - GAP / 2, TOP + SIDE + 24, parts, size=11)


def _skeleton(task: Task, pose: NDArray[Any], weights: NDArray[Any], left: float) -> Iterator[Element]:
    layout, seen = task.layout, ~np.isnan(pose[:, 0])
    if not seen.any():
        return
    flat = pose[:, layout.front_view(task.planar)] * (1, 1 if layout.up.startswith("-") else -1)  # y points down
    if not task.planar and (torso := layout.torso()) and seen[torso[:2]].all():  # from the side, limbs hide each other
        ground = np.delete(pose, layout.front_view(False)[1], axis=1)
        shoulders = ground[torso[0]] - ground[torso[1]]
        flat[:, 0] = ground @ shoulders / max(np.hypot(*shoulders), 1e-9)
    low, high = flat[seen].min(axis=0), flat[seen].max(axis=0)
    places = (flat - (low + high) / 2) * (SIDE - 10) / max((high - low).max(), 1e-9) + (left + SIDE / 2, TOP + SIDE / 2)
    bones = (
        places[[joint, parent]].ravel() for joint, parent in enumerate(layout.parents()) if seen[[joint, parent]].all()
    )
    yield tag("path", d="".join("M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*bone) for bone in bones), stroke="#aaa")
    excess = (weights - 1).clip(min=0) / max(weights.max() - 1, LEAST_SCALE)
    for joint in (joint for joint in weights.argsort().tolist() if seen[joint]):
        tip, (x, y) = tag("title", text=f"{list(layout.joints)[joint]}: {weights[joint]:.2f}"), places[joint].tolist()
        colour = paint(shade(RED, 0.25 + 0.75 * excess[joint])) if excess[joint] else "#bbb"
        yield tag("circle", tip, cx=x, cy=y, r=float(1.6 + 3.4 * excess[joint]), fill=colour)
