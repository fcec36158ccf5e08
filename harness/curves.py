"""A trial's curves for TensorBoard: one file, made from its history, so a restart leaves no gap and no overlap."""

import re
import struct
import time
from collections.abc import Iterator

from tensorboardX.proto import plugin_hparams_pb2
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboardX.record_writer import masked_crc32c

from harness.artifacts import Epoch, Order
from harness.files import Location, extend, files_in, remove_partials, remove_tree
from harness.trial import decay_label

EVENTS_FILE = re.compile(r"events\.out\.tfevents\.\d+")  # TensorBoard's own writers add a host's name


class Curves:
    def __init__(self, order: Order, history: list[Epoch]) -> None:
        """Continues the trial's file if that holds a start of `history`, and otherwise replaces it."""
        self.order, self._written = order, 0
        self._content = _heading(order) + b"".join(map(self._events, history))
        root, ending = order.output / "tensorboard", f" {order.trial.name.rpartition('-')[2]}"
        run = re.sub(r"[^\w=.+-]+", " ", order.label).strip(" .")[:60] + ending
        self._file: Location = root / run / f"events.out.tfevents.{time.time_ns()}"
        remove_partials(root / run)
        for name in files_in(root):
            folder, _, file = name.partition("/")
            if not folder.endswith(ending) or not EVENTS_FILE.fullmatch(file):
                continue
            continuable = folder == run and not self._written
            if continuable and self._content.startswith(found := (root / name).read_bytes()):
                self._file, self._written = root / name, len(found)
            elif folder != run and files_in(root / folder) == [file]:  # under the label that it had in another grid
                remove_tree(root / folder)
            else:
                (root / name).unlink(missing_ok=True)
        if history:
            self._flush()

    def add(self, epoch: Epoch) -> None:
        self._content += self._events(epoch)
        self._flush()

    def _flush(self) -> None:
        extend(self._file, self._content, self._written)
        self._written = len(self._content)

    def _events(self, epoch: Epoch) -> bytes:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in self._scalars(epoch)]
        return _record(Event(wall_time=epoch.ended, step=epoch.epoch, summary=Summary(value=values)))

    def _scalars(self, epoch: Epoch) -> Iterator[tuple[str, float]]:
        trial = self.order.trial
        yield from {"train/loss": epoch.loss, "train/top1": epoch.train_top1, "train/lr": epoch.lr}.items()
        yield from ((f"{trial.evaluated_on}_top1/ema{decay_label(decay)}", top1) for decay, top1 in epoch.top1.items())
        yield from epoch.gates.items()
        if epoch.epoch == trial.recipe.train.epochs:
            yield f"final/{trial.evaluated_on}_top1", epoch.top1[trial.decays[0]]  # first in the HParams table
            yield from {"final/train_loss": epoch.loss, "final/train_top1": epoch.train_top1}.items()


def _heading(order: Order) -> bytes:
    """TensorBoard finds the HParams table's columns by itself, and then shows first those that differ."""
    session = plugin_hparams_pb2.SessionStartInfo()
    for name, value in order.settings().items():
        field = {str: "string_value", bool: "bool_value"}.get(type(value), "number_value")
        setattr(session.hparams[name], field, value)
    content = plugin_hparams_pb2.HParamsPluginData(session_start_info=session).SerializeToString(deterministic=True)
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="hparams", content=content))
    hparams = Summary(value=[Summary.Value(tag="_hparams_/session_start_info", metadata=metadata)])
    return _record(Event(file_version="brain.Event:2")) + _record(Event(summary=hparams))


def _record(event: Event) -> bytes:
    """The TFRecord framing. tensorboardX's own writer names its file itself, and cannot continue one."""
    data = event.SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data))
