"""Whether the third of an array's three channels is z or a confidence. Nothing in an array says so."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS
from harness.readers.base import Options
from harness.skeleton import Layout

HIGHEST_SCORE = 1.5  # heatmaps can peak a little above 1
HIGHEST_PERCENTAGE = 100
PIXELS = 20  # an x or y beyond this is in no image's fractions, and in no room's metres
SAMPLED_CLIPS = 50
REMEDY = "Say what it is with --third z or --third score (in a study, `third:`)"


def third_is_a_score(samples: Iterable[NDArray[Any]], layout: Layout, options: Options, where: object) -> bool:
    """Decide from some of a source's arrays (..., 3), or refuse if the values could well be either."""
    if options.third:
        return options.third == "score"
    joints = np.concatenate([np.empty((0, 3), np.float32), *map(_seen_joints, samples)])
    highest = joints[:, 2].max(initial=0)
    in_pixels = bool((np.abs(joints[:, :2]) > PIXELS).any())
    fits_a_score = not (joints[:, 2] < 0).any() and highest <= (HIGHEST_PERCENTAGE if in_pixels else HIGHEST_SCORE)
    if options.model:  # its input gets the benefit of the doubt
        return options.model.planar and bool(fits_a_score)
    if not fits_a_score or highest == 0:
        return False

    is_built_in = layout in LAYOUTS.values()
    is_for_images = is_built_in and layout.up == "-y"
    if highest <= HIGHEST_SCORE and (in_pixels or is_for_images):
        return True
    if is_built_in and not is_for_images:
        return False
    if not in_pixels and highest > 1:
        return False
    raise HarnessError(
        f"{where}: the third channel lies between 0 and {highest:.3g}, so it could be z or a confidence. {REMEDY}."
    )


def require_scores(values: NDArray[Any], options: Options, where: object) -> None:
    """Refuse a clip whose third channel is no score, where the other clips made it seem one."""
    if options.third or options.model:
        return
    third = _seen_joints(values)[:, 2]
    if (odd := third[(third < 0) | (third > 2 * HIGHEST_SCORE)]).size:
        raise Damaged(where, f"its third channel has {odd[0]:g}, and in other clips it seems a confidence. {REMEDY}")


def _seen_joints(values: NDArray[Any]) -> NDArray[np.float32]:
    """List the joints (joints, 3), without those that are NaN, infinite or marked as missing with −1."""
    with np.errstate(over="ignore"):
        joints = values.reshape(-1, 3).astype(np.float32)
    is_marked = (joints[:, 0] == -1) & (joints[:, 1] == -1)
    return joints[np.isfinite(joints).all(axis=1) & ~is_marked & (joints[:, 2] != -1)]
