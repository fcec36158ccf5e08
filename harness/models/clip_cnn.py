"""A clip as pseudo-images for an image network (after Ke et al., 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.catalogue import IMAGE_SIDE
from harness.config import Model
from harness.errors import HarnessError, suggest
from harness.models.layers import InputNorm
from harness.task import Task


def image_network(name: str, pretrained: bool) -> nn.Module:
    """From images to pooled features."""
    try:
        import timm
    except (ImportError, RuntimeError) as error:
        raise HarnessError(f"clip_cnn needs timm, and a torchvision made for this torch: {error}") from None
    if not timm.is_model(name):
        raise HarnessError(f"model.image_network: timm has no '{name}'. {suggest(name, timm.list_models())}")
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0)
    except (OSError, RuntimeError) as error:
        raise HarnessError(f"model.image_network: {name} cannot be loaded: {str(error).splitlines()[0]}") from None


class ClipCnn(nn.Module):
    """An image for each reference joint: rows are joints relative to it, columns are frames, colours are channels."""

    chain: Tensor

    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        layout, self.side = task.layout, settings.image_size or IMAGE_SIDE
        self.references = layout.torso() or [layout.index(layout.centre)]
        self.coordinates = 2 if task.planar else 3
        self.register_buffer("chain", torch.tensor(layout.chain()), persistent=False)
        self.input_norm = InputNorm(len(self.references) * task.bodies * len(layout.joints) * task.channels)
        self.network = image_network(settings.image_network, settings.pretrained)
        features = getattr(self.network, "head_hidden_size", None) or self.network.num_features
        assert isinstance(features, int)
        hidden = 8 * settings.width
        self.head = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, len(task.classes)))

    def images(self, clips: Tensor) -> Tensor:
        """(N, M, C, T, V) to (N × references, C, side, side). The references are the first person's."""
        x = clips.permute(0, 3, 1, 4, 2)[:, :, None]  # (N, T, 1, M, V, C)
        is_coordinate = torch.arange(x.shape[-1], device=x.device) < self.coordinates
        origins = torch.stack([x[:, :, 0, :1, at : at + 1] for at in self.references], dim=2) * is_coordinate
        relative = torch.where((x != 0).any(dim=-1, keepdim=True), x - origins, 0).index_select(4, self.chain)
        images = self.input_norm(relative).flatten(3, 4).permute(0, 2, 4, 3, 1).flatten(0, 1)
        return F.interpolate(images, (self.side, self.side), mode="bilinear")

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        features = self.network(self.images(clips).contiguous(memory_format=torch.channels_last))
        return self.head(features).unflatten(0, (-1, len(self.references))).mean(dim=1)
