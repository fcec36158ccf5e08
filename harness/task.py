"""What a network needs to know of its data."""

from pydantic import BaseModel, ConfigDict, Field

from harness.config import Recipe
from harness.errors import HarnessError
from harness.skeleton import MAX_JOINTS, Layout


class PoseStatistics(BaseModel):
    """What a model's training clips looked like. A range is from the 1st to the 99th percentile of the clips."""

    model_config = ConfigDict(frozen=True)

    # The bones are those of every joint but the root, in the layout's order.
    bone_lengths: tuple[float, ...]  # in the data's units; zero for a bone that is never seen
    bone_uprightness: tuple[float, ...]  # the mean cosine between each bone and `up`
    up: tuple[float, ...]  # a unit vector, for people from the feet to the head
    joints_seen: float  # in the usual frame of a clip, at the low end of the range
    scores: tuple[float, float] | None  # the range of a 2D clip's mean confidence
    sizes: tuple[float, float] = (1, 1)  # the range of a clip's bone lengths, as a multiple of `bone_lengths`
    mismatch: float = 0  # between a clip's proportions and `bone_lengths`, at the high end of the range
    lying: float = 0  # the share of poses that are lying or upside down
    upside_down: float = 0  # the share of poses
    travel: float = 0  # how far anyone moves through a clip, in sizes of a pose, at the high end of the range


class Task(BaseModel):
    model_config = ConfigDict(frozen=True)

    layout: Layout
    classes: tuple[str, ...]
    bodies: int  # M
    channels: int = 3  # C
    planar: bool = False  # whether the channels are x, y and confidence, not x, y and z
    span: float | None = None  # of a typical pose, in the data's units
    fingerprint: str = ""  # of the store
    trained_on: str = Field(default="", repr=False)  # a saved model's: the marks of its training clips
    poses: PoseStatistics | None = Field(default=None, repr=False)  # a saved model's, from format version 2 on

    def __str__(self) -> str:
        return f"{self.layout} in {'2D' if self.planar else '3D'}"

    def normalisation(self, recipe: Recipe) -> str:
        """2D coordinates depend on the camera's resolution and distance, which a model should not."""
        asked = recipe.data.normalise
        return ("size" if self.planar else "none") if asked == "auto" else asked

    def layout_after(self, recipe: Recipe) -> Layout:
        """View normalisation turns the body upright along y."""
        return self.layout.model_copy(update={"up": "y"}) if recipe.data.normalise == "view" else self.layout

    def require_suitable(self, recipe: Recipe) -> None:
        if recipe.data.normalise == "view" and (self.planar or not self.layout.torso()):
            raise HarnessError(
                f"data.normalise=view needs 3D data with shoulders and hips, and this is {self}. "
                "Name `shoulders` and `hips` in the layout, or use data.normalise=size."
            )
        if recipe.model.people == "together" and (joints := self.bodies * len(self.layout.joints)) > MAX_JOINTS:
            raise HarnessError(
                f"model.people=together would make one graph of {joints:,} joints, and the limit is {MAX_JOINTS:,}. "
                "Keep fewer `people` in the dataset."
            )
        if recipe.data.preprocessing != "harness" and (self.planar or recipe.data.normalise not in ("auto", "none")):
            raise HarnessError(f"data.preprocessing={recipe.data.preprocessing} is for 3D data without data.normalise.")

    def require_same_skeleton(self, layout: Layout, planar: bool, data: object, model: object) -> None:
        if not self.layout.matches(layout) or planar != self.planar:
            raise HarnessError(f"{data} is {layout} in {'2D' if planar else '3D'}, and {model} is for {self}.")
