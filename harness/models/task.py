"""What a network needs to know of its data."""

from pydantic import BaseModel, ConfigDict

from harness.skeleton import Layout


class Task(BaseModel):
    model_config = ConfigDict(frozen=True)

    layout: Layout
    classes: tuple[str, ...]
    bodies: int  # M
    channels: int = 3  # C
