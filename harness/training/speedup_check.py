"""The child process that compares each set of speed-ups with plain torch on a trial's own clips, and times it.

Half precision moves gradients by far more than its rounding, since a few ReLUs flip. So the reference is plain torch
in float32, and a candidate may be about as far from it as plain torch is in the trial's own precision.
"""

import io
import sys
import time
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from harness.data.batches import Batch, Batches
from harness.data.cache import Decoded
from harness.gpu.verdicts import Measurement
from harness.training.learner import Learner, compile_kernels
from harness.training.speedups import CheckRequest, Speedups
from harness.trial import Trial

COMPARED_CLIPS = 8  # at most, in a batch, so that float32 fits wherever the trial does
COMPARED_STEPS = 3  # the later ones replay what the first recorded
TIMED_STEPS = 6
LEARNING_RATE = 1e-4  # small, or rounding errors would grow from step to step
LOSS_SCALE = 256.0  # low enough that fp16 skips no step
DECAY = 0.5
NOISE_FACTOR, SLACK = 2.0, 0.03  # a candidate's error may be this many times plain torch's, plus this

type Readings = dict[str, list[Tensor]]


class Check:
    def __init__(self, trial: Trial, device: torch.device) -> None:
        self.recipe = trial.recipe
        self.device = device
        store = Decoded(trial.store, trial.fingerprint)
        self.batches = Batches(store, trial.recipe, device)
        rows = np.random.default_rng(0).permutation(store.rows(trial.recipe.data.split, "train"))
        size = trial.recipe.train.batch_size
        small = min(size, COMPARED_CLIPS)
        # The same clips in another order have the same shapes, so they show whether a replay takes new inputs.
        self.compared = [self.batches.load(rows[:small]), self.batches.load(rows[:small][::-1].copy())]
        self.compared.append(self.batches.load(np.roll(rows, small)[:small]))
        self.typical = self.batches.load(rows[:size])
        self.fullest = self.batches.load(rows[np.argsort(-self.batches.bodies[rows], kind="stable")[:size]])
        self.reference = self.readings((), precision="fp32")
        self.noise = self.errors(())

    def learner(self, speedups: Speedups, precision: str | None = None) -> Learner:
        recipe = self.recipe.changed({"train.precision": precision}) if precision else self.recipe
        return Learner(recipe, self.batches.task, [DECAY], self.device, speedups)

    def readings(self, speedups: Speedups, precision: str | None = None) -> Readings:
        """Take a few steps, and read off everything that a speed-up could get wrong."""
        learner = self.learner(speedups, precision)
        learner.scaler = torch.amp.GradScaler(self.device.type, LOSS_SCALE, enabled=learner.scaler.is_enabled())
        average = learner.averages.networks[DECAY]
        _open_gates(learner.network)
        average.load_state_dict(learner.network.state_dict())
        initial = _copies(learner.network.parameters())
        losses = [learner.step(self.compared, step, LEARNING_RATE * (1 + step))[0] for step in range(COMPARED_STEPS)]

        states = [learner.optimizer.state[parameter] for parameter in learner.network.parameters()]
        averaged = _copies(average.parameters())
        return {
            "losses": _copies(losses),
            "gradients": _copies(
                state.get("momentum_buffer", state.get("exp_avg", torch.zeros(1))) for state in states
            ),
            "averaged weights": [after - before for after, before in zip(averaged, initial, strict=True)],
            "running statistics": _copies(average.buffers()),
            "predictions": _copies([learner.probabilities(self.compared, DECAY)]),
        }

    def errors(self, speedups: Speedups) -> dict[str, float]:
        found = self.readings(speedups)
        return {name: _distance(found[name], expected) for name, expected in self.reference.items()}

    def measure(self, speedups: Speedups) -> Measurement:
        if "kernels" in speedups and self.device.type == "cuda":
            compile_kernels(self.recipe, self.batches.task, [self.compared[0], self.typical])
        if speedups:
            for name, error in self.errors(speedups).items():
                if not error <= NOISE_FACTOR * self.noise[name] + SLACK:
                    return Measurement(speedups=speedups, problem=f"gave {name} that are {error:.0%} off plain torch's")
        return self._timed(speedups)

    def _timed(self, speedups: Speedups) -> Measurement:
        on_gpu = self.device.type == "cuda"
        learner = self.learner(speedups)
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        group = [self.typical] * self.recipe.train.accumulate
        for batches in ([self.fullest] * len(group), group, group):
            _run_steps(learner, batches, 1)
        seconds = _run_steps(learner, group, TIMED_STEPS)

        started = time.perf_counter()
        torch.save([part.state_dict() for part in learner.stateful().values()], io.BytesIO())
        checkpoint_seconds = time.perf_counter() - started
        return Measurement(
            speedups=speedups,
            seconds=seconds,
            busy_seconds=_busy_seconds(learner, group) if on_gpu else 0,
            checkpoint_seconds=checkpoint_seconds,
            peak_bytes=torch.cuda.max_memory_reserved() if on_gpu else 0,
        )


@torch.no_grad()
def _open_gates(network: torch.nn.Module) -> None:
    """Move the parameters that start at or near zero, behind which a wrong kernel could hide."""
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.copy_(0.1 + 0.1 * torch.rand(parameter.shape, generator=generator))


def _copies(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().to("cpu", torch.float64, copy=True) for tensor in tensors]


def _distance(found: list[Tensor], expected: list[Tensor]) -> float:
    """The root mean square of each tensor's relative error. A tensor near zero is measured against a typical one."""
    pairs = [(ours, theirs) for ours, theirs in zip(found, expected, strict=True) if not theirs.isinf().any()]
    if not pairs:
        return 0
    norms = torch.stack([theirs.norm() for _, theirs in pairs])
    errors = torch.stack([(ours - theirs).norm() for ours, theirs in pairs])
    return (errors / (norms + norms.median() + 1e-12)).square().mean().sqrt().item()


def _run_steps(learner: Learner, group: list[Batch], steps: int) -> float:
    """Returns the seconds for each."""
    started = time.perf_counter()
    totals = [learner.step(group, step, lr=0) for step in range(steps)]
    totals[-1].cpu()  # waits for the GPU
    return (time.perf_counter() - started) / steps


def _busy_seconds(learner: Learner, group: list[Batch]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _run_steps(learner, group, 1)
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def main() -> None:
    request = CheckRequest.model_validate_json(sys.stdin.read())
    device = torch.device(request.device)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    torch.backends.cudnn.allow_tf32 = False
    check = Check(request.trial, device)
    for speedups in request.candidates:
        measurement = check.measure(speedups)
        with request.results.open("a") as results:
            print(measurement.model_dump_json(), file=results)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}".splitlines()[0])
