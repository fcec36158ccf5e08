"""How a store is described."""

from typing import Any

from harness.cli.conventions import print_json
from harness.cli.tables import print_table
from harness.data.store import Store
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
        "class_names": manifest.classes,
        "splits": {name: dict(zip(("train", "test"), store.counts(name), strict=True)) for name in manifest.splits},
        "skipped": [entry._asdict() for entry in manifest.skipped if entry.kind != "missing"],
        "missing": [entry.id for entry in manifest.skipped if entry.kind == "missing"],
    }


def show_store(store: Store, as_json: bool) -> None:
    facts = describe(store)
    if as_json:
        print_json(facts)
        return
    stdout.print(
        f"{store.folder}: {facts['format']}, fingerprint {facts['fingerprint']}\n"
        f"{facts['clips']:,} clips in {facts['classes']} classes; {facts['joints']} joints; bodies: up to "
        f"{facts['bodies']}; {facts['frames']:,} frames, {facts['shortest']} to {facts['longest']} in a clip",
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
    if skipped := sorted(facts["skipped"], key=lambda entry: entry["kind"] == "excluded"):
        title = f"Skipped: {len(skipped):,}" + f" (the first {LISTED}; --json lists all)" * (len(skipped) > LISTED)
        print_table(title, ("Clip", "Reason"), [(s["id"], s["reason"]) for s in skipped[:LISTED]], labels=2)
    if facts["missing"]:
        stdout.print(f"\nMissing: {len(facts['missing']):,} videos have labels but no skeleton file.")
