"""What a reader must know before quoting a study's figures."""

from collections.abc import Iterator

from harness.study.checks import plan_notes
from harness.study.state import State


def stamps(state: State) -> Iterator[str]:
    """These go above every figure."""
    for name, store in state.stores.items():
        if store.manifest.origin.format == "synthetic":
            yield f"Synthetic data: '{name}' is generated stick figures. Its figures say nothing about real data."
    if state.plan.study.selection == "test":
        yield "Selected on the test split (selection: test), as the paper does. The figures are optimistic."
    if pending := state.pending():
        yield f"Incomplete: {len(pending)} of {len(state.plan.trainings)} trainings have not finished."
    if state.contests and (dropped := _tested_and_dropped(state)):
        yield (
            f"{len(dropped)} earlier trainings in this output, such as {dropped[0]}, were tested on the same split. "
            "If their figures led to this search, its own are optimistic."
        )
    in_use = {*state.names.values(), *(contest.label for contest in state.contests.values())}
    if state.old_code != "retrain" and (old := [name for name in state.from_old_code() if name in in_use]):
        yield f"Kept from an earlier version of the training code: {', '.join(old)}."


def _tested_and_dropped(state: State) -> list[str]:
    searched = {(c.store.manifest.fingerprint, c.cell.key.benchmark.split) for c in state.contests.values()}
    return [
        name
        for name, record in state.records.items()
        if name not in state.names.values() and (record.trial.fingerprint, record.trial.recipe.data.split) in searched
    ]


def notes(state: State) -> Iterator[str]:
    yield from plan_notes(state.plan, state.stores)
    yield from _unreached_decays(state)
    for start in dict.fromkeys(cell.recipe.model.init for cell in state.plan.cells if cell.recipe.model.init):
        yield f"Fine-tuned from {start}. The figures hold only if that model was not trained on these test clips."
    if any(cell.recipe.model.ssre or cell.recipe.model.mra for cell in state.plan.cells):
        yield "SSRE and MRA are reconstructions: the paper names them and defines neither."


def _unreached_decays(state: State) -> Iterator[str]:
    reached: dict[float, float] = {}
    for cell in state.plan.cells:
        train, record = cell.recipe.train, state.record(cell.key)
        if record and (last := train.decay_at(train.ema, record.steps - 1)) < train.ema:
            reached[train.ema] = max(last, reached.get(train.ema, 0))
    if reached:
        yield (
            f"The EMA warm-up never reached the decay {', '.join(map(str, sorted(reached)))}: it had got to "
            f"{max(reached.values()):.4g} at most. Decays that a training does not reach give the same average."
        )
