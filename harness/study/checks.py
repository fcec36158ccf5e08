"""What has to be said about a plan and its data before any training starts."""

import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from harness.borrowing import Lender
from harness.config import Recipe
from harness.data.leaks import require_unseen
from harness.data.store import Store
from harness.errors import HarnessError
from harness.files import Location
from harness.study.plan import Benchmark, Cell, Plan, require_split

MOST_INITIAL_WEIGHT = 0.01


def require_lasting(output: Location) -> None:
    """A Ray job runs in a copy of its working directory, which Ray deletes afterwards."""
    if isinstance(output, Path) and "working_dir_files" in output.resolve().parts:
        raise HarnessError(
            f"output: {output} is inside the job's temporary copy of its working directory, and would be deleted. "
            "Give an absolute path that every node has mounted, or an s3:// address."
        )


def require_usable(benchmark: Benchmark, store: Store) -> None:
    require_split(benchmark, list(store.manifest.splits))
    for side, count in zip(("training", "test"), store.counts(benchmark.split), strict=True):
        if count == 0:
            raise HarnessError(f"{benchmark} has no {side} clips. `harness inspect {store.folder}` shows why.")


def require_fits(cells: Sequence[Cell], store: Store, lender: Lender) -> None:
    """The cells of one benchmark."""
    task, (dataset, split) = store.task(), cells[0].key.benchmark
    for cell in cells:
        task.require_suitable(cell.recipe)
        if cell.recipe.model.name == "clip_cnn" and not find_spec("timm"):
            raise HarnessError(f"{cell.label}: clip_cnn needs timm. Run `pip install timm`.")
    for start in dict.fromkeys(cell.recipe.model.init for cell in cells if cell.recipe.model.init):
        card, name = lender.card(start), f"model.init, {start},"
        card.task.require_same_skeleton(task.layout, task.planar, dataset, name)
        require_unseen(card.task, card.recipe.data.split, store, split, name)


def require_ema_forgets(label: str, recipe: Recipe, clips: int) -> None:
    """Eq. 9 as printed leaves decay ** steps of the random initial weights in the average."""
    train = recipe.train
    steps = train.epochs * train.steps_per_epoch(clips)
    if not train.ema_warmup and (left := train.ema**steps) > MOST_INITIAL_WEIGHT:
        needed = math.ceil(math.log(MOST_INITIAL_WEIGHT, train.ema))
        raise HarnessError(
            f"{label}: train.ema {train.ema} would leave {left:.0%} of the initial weights in the average "
            f"after {steps:,} steps; it needs {needed:,}. Set train.ema_warmup=true, or lower train.ema."
        )


def plan_notes(plan: Plan, stores: dict[str, Store]) -> Iterator[str]:
    for benchmark in plan.benchmarks:
        yield from _data_notes(benchmark, stores[benchmark.dataset], plan.study.evaluate_on == "test")
    for start, stream in dict.fromkeys((cell.recipe.model.init, cell.recipe.data.stream) for cell in plan.cells):
        if start and (theirs := plan.lender.card(start).recipe.data.stream) != stream:
            yield f"The {stream} stream starts from {start}, which was trained on the {theirs} stream."
    if any(cell.recipe.train.warmup_epochs >= cell.recipe.train.epochs for cell in plan.cells):
        yield "train.warmup_epochs is not below train.epochs, so the learning rate only rises and never decays."


def _data_notes(benchmark: Benchmark, store: Store, tested: bool) -> Iterator[str]:
    """What makes figures on this benchmark incomparable with published ones."""
    counts, standard = store.counts(benchmark.split), store.manifest.splits[benchmark.split]
    if standard and counts != standard:
        has_list = any(skipped.kind == "excluded" for skipped in store.manifest.skipped)
        lacks_list = store.manifest.origin.format.startswith("ntu") and not has_list
        note = (
            f"{benchmark} has {counts[0]:,} training and {counts[1]:,} test clips, where the standard benchmark "
            f"has {standard[0]:,} and {standard[1]:,}."
        )
        if lacks_list:
            note += " The publishers' list of clips with missing skeletons was not applied."
        yield note
    if tested and (leaked := store.duplicates_across(benchmark.split)):
        yield (
            f"{benchmark} has {len(leaked):,} test clips with the very coordinates of a training clip, such as "
            f"{' and '.join(leaked[0])}, so its accuracy is optimistic. The command harness inspect lists them."
        )
    train, test = (store.column("label")[store.rows(benchmark.split, side)] for side in ("train", "test"))
    if unseen := [store.manifest.classes[label] for label in np.setdiff1d(test, train)]:
        yield f"{benchmark} has test clips but no training clips of: {', '.join(unseen)}."
