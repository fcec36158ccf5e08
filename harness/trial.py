"""A trial: one training with everything settled, and named after all that decides its weights."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from harness.config import GpuSpeedup, Recipe
from harness.files import Location
from harness.fingerprints import digest

# Settings that count towards a trial's identity only where they differ from these values.
UNCOUNTED = [
    ("data.normalise", "auto"), ("data.preprocessing", "harness"), ("model.options", {}), ("model.init", None),
    ("augment.rotate_x", 0), ("augment.rotate_y", 0), ("augment.rotate_z", 0), ("augment.mirror", 0),
    ("model.partition", "spatial"), ("model.edge_importance", True), ("model.heatmaps", None),
    ("model.image_size", None), ("model.image_network", "resnet18"), ("model.pretrained", False),
    ("train.optimizer", "sgd"), ("train.clip_gradients", 0), ("train.label_smoothing", 0),
    ("augment.swap", 0), ("augment.crop", 1), ("augment.warp", 0), ("model.people", "apart"),
]  # fmt: skip

Side = Literal["test", "validation"]


def recipe_identity(recipe: Recipe) -> str:
    """What a recipe contributes to the weights. The dataset's name is a label, and EMA never feeds back."""
    settings = recipe.resolved().flat()
    del settings["data.dataset"], settings["train.ema"]
    return digest({key: value for key, value in settings.items() if (key, value) not in UNCOUNTED})


class Borrowed(BaseModel, frozen=True):
    """What a recipe takes from outside the harness. It counts by its content."""

    init: Location | None = None  # the file of `model.init`
    init_digest: str | None = None
    network_code: str | None = None  # the fingerprint of a user's network
    imported_code: str | None = None  # and of the user's other modules that it imports


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True)

    recipe: Recipe
    decays: tuple[float, ...]  # the first one's files have the plain names
    store: Location
    fingerprint: str  # of the store's content
    borrowed: Borrowed = Borrowed()
    hard_classes: tuple[int, ...] = ()  # empty for uniform sampling
    hard_weight: float = 1.0
    held_out: tuple[int, ...] = ()  # rows of the training split that are kept for validation
    tested: bool = True  # false for one that never sees the test split, such as a search's candidate
    evaluate_every: int = 1
    gpu_speedups: tuple[GpuSpeedup, ...] | None = None  # None is `auto`

    @property
    def name(self) -> str:
        sampling = [self.hard_classes, self.hard_weight] if self.hard_classes else None
        candidate = [] if self.tested else [sorted(self.decays)]  # a search judges each decay on its own
        recipe = recipe_identity(self.recipe.changed({"model.init": self.borrowed.init_digest}))
        code = [part for part in (self.borrowed.network_code, self.borrowed.imported_code) if part]
        identity = digest([recipe, self.fingerprint, sampling, self.held_out, *candidate, *code])
        return f"{self.recipe.model.name.rpartition(':')[2]}-{self.recipe.data.stream}-{identity[:10]}"

    @property
    def evaluated_on(self) -> Side:
        return "validation" if self.held_out else "test"

    def with_decays(self, decays: Iterable[float]) -> Self:
        """Copy the trial with these EMA decays, each once. The first becomes its recipe's."""
        distinct = tuple(dict.fromkeys(decays))
        return self.model_copy(update={"decays": distinct, "recipe": self.recipe.changed({"train.ema": distinct[0]})})

    def weights_file(self, decay: float) -> str:
        return f"model{self._suffix(decay)}.safetensors"

    def scores_file(self, decay: float, side: Side | None = None) -> str:
        other_side = f"-{side}" if side not in (None, self.evaluated_on) else ""
        return f"scores{other_side}{self._suffix(decay)}.parquet"

    def result_files(self) -> list[str]:
        """List the weights and scores that the finished trial must have."""
        files = []
        for decay in self.decays:
            files += [self.weights_file(decay), self.scores_file(decay)]
            if self.held_out and self.tested:
                files.append(self.scores_file(decay, "test"))
        return files

    def _suffix(self, decay: float) -> str:
        return "" if decay == self.decays[0] else f"-ema{decay_label(decay)}"


def decay_label(decay: float) -> str:
    return repr(decay).removesuffix(".0")
