"""A user's own network, named as module:Class. It is built from (settings, task), like ours."""

import importlib
import inspect
from collections.abc import Callable

from torch import Tensor, nn

from harness.config import Model
from harness.errors import HarnessError, suggest
from harness.own_code import network_source, running_code
from harness.task import Task


class Adapted(nn.Module):
    """Gives a network the clips alone, in which an absent person is zeros, and checks what comes back."""

    def __init__(self, network: nn.Module, name: str, classes: int) -> None:
        super().__init__()
        self.network, self.name, self.classes = network, name, classes

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        logits = self.network(clips.contiguous())
        if not isinstance(logits, Tensor) or logits.shape != (clips.shape[0], self.classes):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise HarnessError(f"{self.name} should return logits of shape {(len(clips), self.classes)}, not {found}.")
        return logits


def adapted(name: str) -> Callable[[Model, Task], nn.Module]:
    network_source(name)
    module_name, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise HarnessError(f"model.name: {module_name} cannot be imported: {error}") from None
    if not callable(make := getattr(module, attribute, None)):
        raise HarnessError(f"model.name: {module_name} has no '{attribute}'. {suggest(attribute, dir(module))}")
    try:
        inspect.signature(make).bind("settings", "task")
    except TypeError:
        raise HarnessError(f"model.name: {name} should take two arguments, (settings, task).") from None

    def build(settings: Model, task: Task) -> nn.Module:
        running_code(settings)  # notes what was imported, before anyone can edit it
        return Adapted(make(settings, task), name, len(task.classes))

    return build
