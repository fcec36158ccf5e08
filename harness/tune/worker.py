"""What a Tune trial runs. Its reports are messages to the agenda; its results are its files."""

import gc
import logging
import os
import socket
import time
from pathlib import Path
from typing import Any

import ray
from pydantic import BaseModel
from ray import tune

from harness.artifacts import Epoch, Order
from harness.errors import GpuUnavailable
from harness.failures import Failure, diagnose
from harness.tune.access import Access

FAKE_GPUS = "HARNESS_FAKE_GPUS"
HOLD_SECONDS = 600
HEARTBEAT_SECONDS = 2


class Message(BaseModel):
    where: str = ""  # in the first one
    node: str = ""
    epochs: list[Epoch] = []
    warnings: list[str] = []
    failure: Failure | None = None


class _Outbox(logging.Handler):
    """Nobody reads a worker's log, so warnings travel with the next message."""

    def __init__(self) -> None:
        super().__init__()
        self._warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings.append(record.getMessage())

    def send(self, **content: Any) -> None:
        warnings, self._warnings = self._warnings, []
        tune.report({"message": Message(warnings=warnings, **content).model_dump_json()})


def run_trial(config: dict[str, Any], access: Access | None, home: Path | None) -> None:
    """`access` is for a cluster, whose nodes may come later than the launch's own check of them."""
    if home:
        os.environ["HOME"] = str(home)  # a private Ray starts with a stand-in; caches and credentials are in this one
    outbox, gpus = _Outbox(), ray.get_gpu_ids()
    logging.getLogger("harness").handlers = [outbox]
    where = [socket.gethostname()] * bool(access) + [f"GPU {gpu}" for gpu in gpus]
    outbox.send(where=" ".join(where), node=ray.get_runtime_context().get_node_id())
    try:
        if access:
            access.require()
        _train(Order.model_validate_json(config["order"]), config["cpu"], bool(gpus), outbox)
    except Exception as error:
        outbox.send(failure=diagnose(error))
        if isinstance(error, GpuUnavailable):
            _hold_gpu(outbox)
        raise  # so that Tune does not reuse this process, whose CUDA context may be broken


def _hold_gpu(outbox: _Outbox) -> None:
    """Keep a bad GPU for a while, or Ray would give it to each waiting trial in turn. Tune may end this sooner."""
    for _ in range(HOLD_SECONDS // HEARTBEAT_SECONDS):
        time.sleep(HEARTBEAT_SECONDS)
        outbox.send()


def _train(order: Order, threads: int, has_gpu: bool, outbox: _Outbox) -> None:
    import torch  # here, so that the driver can pickle this module's functions without loading torch

    from harness.training.loop import train

    # An actor is reused from trial to trial, and it can see GPUs that it was not given.
    torch.set_num_threads(threads)
    on_gpu = has_gpu and not os.environ.get(FAKE_GPUS)
    try:
        train(order, lambda epochs: outbox.send(epochs=epochs), torch.device("cuda" if on_gpu else "cpu"))
    finally:
        gc.collect()
        torch.cuda.empty_cache()
