"""Recipe: the typed settings of one training. The defaults are the paper's (section 4.1), but for two."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from harness.catalogue import ADAMW, CTR_GCN_FAMILY, KINDS, SWITCHES
from harness.errors import suggest

Stream = Literal["joint", "joint_vel", "bone", "bone_vel"]
Preprocessing = Literal["harness", "ctrgcn_ntu60", "ctrgcn_ntu120", "ctrgcn_ucla"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]
GpuSpeedup = Literal["kernels", "cuda_graphs", "resident_data", "fused_optimizer", "compile"]
Angle = Annotated[float, Field(ge=0, le=3.1416)]  # radians either way
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """An immutable section of a study file, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                raise ValueError(f"'{key}' takes a number, not true or false")
        return values


def describe(error: ValueError) -> str:
    """A line for each mistake that validation found, starting with its dotted key."""
    if not isinstance(error, ValidationError):
        return str(error)
    lines = []
    for mistake in error.errors():
        key, value = ".".join(map(str, mistake["loc"])), mistake["input"]
        if mistake["type"] == "value_error":
            cause = str(mistake["ctx"]["error"])
        elif mistake["type"] == "missing":
            cause = "this key is required"
        elif value is None:
            cause = "has no value, and there is no inherited entry to remove (for no settings, write {})"
        elif mistake["type"] in ("model_type", "dict_type"):
            cause = f"expected keys and values, not {value!r:.60}"
        else:
            cause = f"{mistake['msg'].replace('Input should', 'should')}, not {value!r:.60}"
        lines.append(f"{key}: {cause}" if key else cause)
    return "\n".join(lines)


class Data(Settings):
    dataset: str
    split: str
    stream: Stream = "bone"
    frames: int = Field(default=150, ge=2, le=10_000)
    normalise: Literal["auto", "none", "size", "view"] = "auto"  # `auto` is `size` for 2D data, else `none`
    preprocessing: Preprocessing = "harness"  # another project's, for the checkpoints that come from there


class Augment(Settings):
    scale: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] = (0.9, 1.1)
    rotate: Angle = 0.15  # about the layout's up axis; for 2D data, in the image plane
    rotate_x: Angle = 0.0
    rotate_y: Angle = 0.0
    rotate_z: Angle = 0.0
    mirror: float = Field(default=0.0, ge=0, le=1)  # the probability
    swap: float = Field(default=0.0, ge=0, le=1)  # the probability that the first two people change places
    crop: float = Field(default=1.0, gt=0, le=1)  # the shortest share of a clip that is stretched over all frames
    warp: float = Field(default=0.0, ge=0, le=1)  # how much faster or slower a clip may begin than it ends
    window: float = Field(default=0.95, gt=0, le=1)  # the share of the frames that is kept


class Model(Settings):
    name: str = "ma_stgcn"  # or a user's network, as module:Class
    options: dict[str, Any] = Field(default_factory=dict)  # for a user's network to read
    init: str | None = None  # a saved model to start from
    width: int = Field(default=64, ge=4, le=1024, multiple_of=4)
    drop_path: float = Field(default=0.1, ge=0, lt=1)
    # A switch that is left unset follows the name.
    ssre: bool | None = None
    mra: bool | None = None
    mja: bool | None = None
    mcr: bool | None = None
    mcr_mode: Literal["subsequent", "in_block"] = "subsequent"
    descriptor: Literal["energy", "mean"] = "energy"
    norm: Literal["auto", "batch", "group"] = "batch"  # the paper has `auto`, which fails on small data
    absent_bodies: Literal["skip", "pad"] = "skip"
    people: Literal["apart", "together"] = "apart"
    partition: Literal["uniform", "distance", "spatial"] = "spatial"
    edge_importance: bool = True
    heatmaps: Literal["joint", "limb"] | None = None  # by the stream, unless it is set
    image_size: int | None = Field(default=None, ge=8, le=1024)
    image_network: str = Field(
        default="resnet18", pattern=r"^[\w.]+$"
    )  # never an address, since a saved model names it
    pretrained: bool = False

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        path = re.fullmatch(r"((?:[^\W\d]\w*\.)*[^\W\d]\w*)[:.]([^\W\d]\w*)", name)
        if name not in KINDS and not path:
            raise ValueError(f"unknown model '{name}'. {suggest(name, KINDS)} Or name your own: module:Class")
        return ":".join(path.groups()) if path else name

    def __hash__(self) -> int:
        return hash((self.name, self.width))  # `options` has none

    @property
    def is_custom(self) -> bool:
        return ":" in self.name

    def resolved(self, stream: Stream) -> Self:
        """With every choice spelt out and none that it lacks, so that equal networks compare equal."""
        if self.is_custom:
            return self
        if self.options:
            raise ValueError(f"model.options is for your own network, and {self.name} takes none")
        has, chosen = KINDS[self.name].settings, {switch: getattr(self, switch) for switch in SWITCHES}
        if lacking := [switch for switch in SWITCHES if chosen[switch] and switch not in has]:
            raise ValueError(f"model.{lacking[0]}: {self.name} has no such module")
        if self.name == "pose_c3d" and stream.endswith("_vel"):
            raise ValueError(f"pose_c3d draws joints or limbs, so its data.stream is joint or bone, not {stream}")
        on = {switch for switch in CTR_GCN_FAMILY.get(self.name, ()) if chosen[switch] is None}
        on |= {switch for switch in SWITCHES if chosen[switch]}
        paper_norm = "group" if stream.startswith("joint") and CTR_GCN_FAMILY.get(self.name) else "batch"
        settings = self.model_dump() | {
            "norm": paper_norm if self.norm == "auto" else self.norm,
            "mcr_mode": self.mcr_mode if "mcr" in on else "subsequent",
            "descriptor": self.descriptor if on & {"mja", "mcr"} else "energy",
            "heatmaps": self.heatmaps or ("limb" if stream == "bone" else "joint"),
        }
        smallest = next(name for name, switches in CTR_GCN_FAMILY.items() if on <= switches)
        return self.model_validate(
            {"drop_path": 0}
            | {key: settings[key] for key in ("width", "init", *has)}
            | {switch: switch in on for switch in SWITCHES}
            | {"name": smallest if self.name in CTR_GCN_FAMILY else self.name}
        )


class Train(Settings):
    epochs: int = Field(default=90, ge=1, le=100_000)
    warmup_epochs: int = Field(default=5, ge=0)
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = Field(default=0.1, gt=0)
    final_lr: float = Field(default=1e-4, ge=0)
    momentum: float = Field(default=0.9, gt=0, lt=1)
    weight_decay: float = Field(default=4e-4, ge=0)
    clip_gradients: float = Field(default=0.0, ge=0)  # their largest norm; 0 for no limit
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    batch_size: int = Field(default=16, ge=1)
    accumulate: int = Field(default=2, ge=1)
    ema: float = Field(default=0.999, ge=0, lt=1)
    ema_warmup: bool = True
    precision: Precision = "auto"
    seed: Seed = 0

    def resolved(self, model: str) -> Self:
        """What is not set follows the model, or else the optimiser that has been set."""
        given, usual = self.model_dump(exclude_unset=True), KINDS[model].train if model in KINDS else {}
        own = usual.get("optimizer", "sgd")
        optimizer = given.get("optimizer", own)
        if optimizer != own:
            usual = {"clip_gradients": usual.get("clip_gradients", 0)} | (ADAMW if optimizer == "adamw" else {})
        return self.model_validate(self.model_dump() | usual | given)

    def steps_per_epoch(self, clips: int) -> int:
        """Optimiser steps. A short last group is left out, unless it is the only one."""
        return max(1, clips // (self.batch_size * self.accumulate))

    def evaluates(self, epoch: int, every: int) -> bool:
        return epoch in (1, self.epochs) or epoch % every == 0

    def decay_at(self, decay: float, step: int) -> float:
        """The EMA decay in force at a 0-based optimiser step."""
        return warmed_up(decay, step) if self.ema_warmup else decay


def warmed_up(decay: float, step: int) -> float:
    return min(decay, (1 + step) / (10 + step))


class Recipe(Settings):
    data: Data
    augment: Augment = Augment()
    model: Model = Model()
    train: Train = Train()

    def resolved(self) -> Self:
        model = self.model.resolved(self.data.stream)
        return self.model_copy(update={"model": model, "train": self.train.resolved(model.name)})

    def flat(self) -> dict[str, Any]:
        """The settings by dotted key."""
        sections = self.model_dump(mode="json")
        return {f"{name}.{key}": value for name in sections for key, value in sections[name].items()}

    def changed(self, changes: dict[str, Any]) -> Self:
        """A validated copy with the given dotted keys set."""
        known, sections = self.model_dump(), self.model_dump(exclude_unset=True)
        for dotted, value in changes.items():
            section, _, key = dotted.partition(".")
            if key not in known.get(section, ()):
                raise ValueError(f"unknown key '{dotted}'. {suggest(dotted, self.flat())}")
            sections.setdefault(section, {})[key] = value
        return self.model_validate(sections)
