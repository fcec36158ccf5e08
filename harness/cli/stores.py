"""How a store is described."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.cli.conventions import print_json
from harness.cli.tables import print_table
from harness.data.store import Store
from harness.errors import HarnessError, suggest
from harness.terminal import stdout

LISTED = 20


def describe(store: Store) -> dict[str, Any]:
    manifest, frames = store.manifest, store.column("frames")
    return {
        "format": manifest.origin.format,
        "source": manifest.origin.location,
        "fingerprint": manifest.fingerprint,
        "layout": manifest.layout.name,
        "clips": len(frames),
        "classes": len(manifest.classes),
        "joints": len(manifest.layout.joints),
        "bodies": int(store.column("bodies").max()),
        "frames": int(frames.sum()),
        "shortest": int(frames.min()),
        "longest": int(frames.max()),
        "median": int(np.median(frames)),
        "dimensions": 2 if manifest.planar else 3,
        "class_names": manifest.classes,
        "balance": {split: _balance(store, split) for split in manifest.splits},
        "duplicates": {split: store.duplicates_across(split) for split in manifest.splits},
        "splits": {name: dict(zip(("train", "test"), store.counts(name), strict=True)) for name in manifest.splits},
        "skipped": [entry._asdict() for entry in manifest.skipped if entry.kind != "missing"],
        "missing": [entry.id for entry in manifest.skipped if entry.kind == "missing"],
    }


def show_store(store: Store, as_json: bool) -> None:
    facts, manifest = describe(store), store.manifest
    if as_json:
        print_json(facts)
        return
    stdout.print(
        f"{store.folder}: {facts['format']}, fingerprint {facts['fingerprint']}\n"
        f"{facts['clips']:,} clips in {facts['classes']} classes; {manifest.layout} in {facts['dimensions']}D\n"
        f"{facts['frames']:,} frames, {facts['shortest']} to {facts['longest']} in a clip (median {facts['median']}); "
        f"most people in a clip: {facts['bodies']}",
        soft_wrap=True,
    )
    splits = [
        (
            name,
            *(f"{count:,}" for count in store.counts(name)),
            "{:,} / {:,}".format(*usual) if usual else "–",
        )
        for name, usual in store.manifest.splits.items()
    ]
    print_table("Splits", ("Name", "Train", "Test", "Standard"), splits, labels=1)
    _show_balance(facts["balance"])
    if leaks := [(split, *pair) for split, pairs in facts["duplicates"].items() for pair in pairs]:
        title = f"Test clips that are copies of training clips: {len(leaks):,}{_first(leaks)}"
        print_table(title, ("Split", "Test clip", "Training clip"), leaks[:LISTED], labels=3)
    if skipped := sorted(facts["skipped"], key=lambda entry: entry["kind"] == "excluded"):
        title = f"Skipped: {len(skipped):,}{_first(skipped)}"
        print_table(title, ("Clip", "Reason"), [(s["id"], s["reason"]) for s in skipped[:LISTED]], labels=2)
    if facts["missing"]:
        stdout.print(f"\nMissing: {len(facts['missing']):,} videos have labels but no skeleton file.")


def _first(rows: Sized) -> str:
    if len(rows) > LISTED:
        return f" (the first {LISTED}; --json lists all)"
    return ""


def _balance(store: Store, split: str) -> dict[str, dict[str, int]]:
    classes, labels = store.manifest.classes, store.column("label")
    train, test = (np.bincount(labels[store.rows(split, side)], minlength=len(classes)) for side in ("train", "test"))
    return {name: {"train": int(train[label]), "test": int(test[label])} for label, name in enumerate(classes)}


def _show_balance(balance: dict[str, dict[str, dict[str, int]]]) -> None:
    """Of the first split. Of many classes, the rarest and the commonest."""
    split, counts = next(iter(balance.items()))
    ranked = sorted(counts, key=lambda name: counts[name]["train"])
    shown = list(counts) if len(counts) <= LISTED else ranked[: LISTED // 2] + ranked[-LISTED // 2 :]
    most = max(1, counts[ranked[-1]]["train"])
    rows = [
        (name, "█" * round(20 * counts[name]["train"] / most), *map("{:,}".format, counts[name].values()))
        for name in shown
    ]
    title = f"Classes in {split}"
    if len(counts) > LISTED:
        title += " (the rarest and the commonest; --json lists all)"
    print_table(title, ("Class", "", "Train", "Test"), rows, labels=2)
    for name, sides in balance.items():
        if unseen := [label for label, count in sides.items() if count["test"] and not count["train"]]:
            stdout.print(
                f"\nOnly on the test side of {name}: {', '.join(unseen[:LISTED])}", style="yellow", soft_wrap=True
            )


def find_row(store: Store, clip: str) -> NDArray[np.int64]:
    """The one that has this id, else the first of this class, else the one with this number."""
    ids = store.column("id")
    for column in (ids, store.column("action"), np.arange(len(ids)).astype(str)):
        if (rows := np.flatnonzero(column == clip)).size:
            return rows[:1]
    raise HarnessError(f"{store.folder} has no clip '{clip}'. {suggest(clip, [*store.manifest.classes, *ids[:5000]])}")
