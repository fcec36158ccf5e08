"""A trial's probe: a few seeded clips through its own preprocessing, network, loss, optimiser and average.

It needs no data. A trial records its probe, and other code that gives the same figures may use and continue it.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from harness.config import Recipe, Train
from harness.data.batches import draw_epoch
from harness.features import Draws, Features
from harness.features.probe import CPU, LENGTHS, SeededClips, seeded_clips, seeded_noise, take_probe
from harness.fingerprints import Probe
from harness.models import build
from harness.task import Task
from harness.training.ema import Averages
from harness.training.learner import batch_loss, learning_rate, make_optimizer

# Raise this with any change to the probe itself, or to training in a way that the probe cannot see.
VERSION = 1
TOLERANCES = {torch.float64: 1e-5, torch.float32: 1e-3}
TRAINING_FRAMES = 8  # a backward pass through whole clips in float64 would take gigabytes
EPOCH_CLIPS = 100
DECAY = 0.5


def probe_training(recipe: Recipe, task: Task) -> Probe | None:
    """Take the probe. None for a user's network that cannot run on a CPU."""
    seeded = seeded_clips(task, count=len(LENGTHS))
    order, draws = draw_epoch(recipe.train, np.arange(EPOCH_CLIPS), None, epoch=1)
    weighted_order, _ = draw_epoch(recipe.train, np.arange(EPOCH_CLIPS), np.linspace(1, 2, EPOCH_CLIPS), epoch=2)
    features = Features(task, recipe, CPU)
    plain = features(seeded.raw, seeded.lengths)
    augmented = features(seeded.raw, seeded.lengths, Draws(*torch.from_numpy(draws[: len(plain)]).unbind(dim=1)))
    steps = {
        "order of clips": _summary({"uniform": torch.from_numpy(order), "weighted": torch.from_numpy(weighted_order)}),
        "preprocessing": _summary({"clips": plain}),
        "augmentation": _summary({"clips": augmented}),
        "schedule": _schedule(recipe.train),
    }

    def measure(dtype: torch.dtype) -> Probe:
        learning = _learn(recipe, task, _network_input(seeded, plain.shape).to(dtype), seeded.present)
        return Probe(version=VERSION, tolerance=TOLERANCES[dtype], steps=steps | learning)

    return take_probe(measure, recipe)


def _schedule(train: Train) -> list[float]:
    """Sample the learning rate at the first two steps, and evenly from there to the last."""
    steps_per_epoch = train.steps_per_epoch(EPOCH_CLIPS * train.batch_size)
    steps = [0, *np.linspace(1, train.epochs * steps_per_epoch - 1, 7).astype(int).tolist()]
    return [learning_rate(train, step, steps_per_epoch) for step in steps]


def _network_input(seeded: SeededClips, shape: torch.Size) -> Tensor:
    """Make noise in the shape of the preprocessed clips, with zeros for absent people.

    Those clips themselves are float32. Their rounding could flip a ReLU, and so change a gradient by far more.
    """
    clips = torch.zeros(shape, dtype=torch.float64)
    clips.flatten(0, 1)[seeded.present] = 0.55 + 0.45 * seeded_noise("input", len(seeded.present), *shape[2:])
    return clips


def _learn(recipe: Recipe, task: Task, clips: Tensor, present: Tensor) -> dict[str, list[float]]:
    network = build(recipe, task, download=False).to(clips.dtype)
    steps = {"initial weights": _summary(network.state_dict())}
    _scramble(network)
    parameters = dict(network.named_parameters())
    before = {name: parameter.detach().clone() for name, parameter in parameters.items()}
    optimizer = make_optimizer(network, recipe.train)
    averages = Averages(network, [DECAY], recipe.train)

    # A user's network may be made for one number of frames.
    batch = clips if recipe.model.is_custom else clips[:, :, :, :TRAINING_FRAMES]
    logits = network.train()(batch, present)
    loss = batch_loss(logits, torch.arange(len(batch)) % len(task.classes), recipe.train)
    loss.backward()
    for step in (0, 100):  # the second has momentum, and is past the average's warm-up
        optimizer.step()
        averages.set_step(step)
        averages.update()
    steps["network"] = _summary({"logits": logits})
    steps["loss"] = [loss.item()]
    steps["optimiser step"] = _summary({name: parameters[name] - before[name] for name in parameters})

    average = averages.networks[DECAY].eval()
    steps["average"] = _summary(average.state_dict())
    with torch.no_grad():
        steps["evaluation"] = _summary({"logits": average(clips[:1], present[present < task.bodies])})
    return steps


@torch.no_grad()
def _scramble(network: nn.Module) -> None:
    """Replace the weights with noise. A new network's gates are shut, which would hide whole modules."""
    parameters = [parameter for _, parameter in sorted(network.named_parameters())]
    sizes = [parameter.numel() for parameter in parameters]
    for parameter, drawn in zip(parameters, seeded_noise("weights", sum(sizes)).split(sizes), strict=True):
        noise = drawn.view(parameter.shape)
        if parameter.ndim > 1:
            fan_in = parameter[0].numel()
            parameter.copy_(noise / fan_in**0.5)
        else:
            parameter.copy_(0.5 + 0.25 * noise)


def _summary(tensors: Mapping[str, Tensor]) -> list[float]:
    """Reduce tensors to their norm and three projections, which change with any element."""
    values = torch.cat([tensors[name].detach().flatten().double() for name in sorted(tensors)])
    places = torch.arange(len(values), dtype=torch.float64)
    projections = [values @ torch.cos(frequency * places) for frequency in (0.7, 1.9, 2.9)]
    return [values.norm().item(), *(projection.item() for projection in projections)]
