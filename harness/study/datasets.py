"""Finds the store of each dataset that a study uses, and prepares it from its source when it has to."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from harness.data.prepare import Source, prepare
from harness.data.store import FILE, Store
from harness.errors import HarnessError
from harness.files import Location
from harness.readers.base import MissingDataset, Reader
from harness.study.spec import Study
from harness.terminal import say


@dataclass(frozen=True)
class Located:
    """A dataset that exists: either its store is up to date, or its source is there to make one."""

    folder: Location
    store: Store | None = None
    source: Source | None = None
    reader: Reader | None = None
    output: Location | None = None  # the study's, if the store is its own and not one that it names

    def prepared(self) -> Store:
        if self.store:
            return self.store
        assert self.source is not None
        return prepare(self.source, self.folder, self.reader, self.output)


def locate_all(study: Study, names: Sequence[str]) -> dict[str, Located]:
    found, errors = {}, []
    for name in names:
        try:
            found[name] = locate(study, name)
        except MissingDataset as error:
            errors.append(error)
    if errors:
        message = str(errors[0])
        if found:
            only = shlex.quote(f"only=[{','.join(found)}]")
            message += f"\nTo run the part that you have data for, add: {only}"
        raise MissingDataset(message)
    return found


def locate(study: Study, name: str) -> Located:
    """Find a dataset's store, or the source to make it from. This writes nothing."""
    dataset = study.datasets[name]
    folder = dataset.store or study.output / "data" / f"{quote(name, safe='')}.store"
    store = Store(folder) if (folder / FILE).is_file() else None
    if dataset.format is None:
        if store is None:
            raise MissingDataset(f"datasets.{name}: {folder} is not a store. Make one with `harness prepare`.")
        return Located(folder, store)
    source = Source(source=dataset.source or "default", **dataset.model_dump(exclude={"store", "source"}))
    origin = store.manifest.origin if store else None
    made = f"datasets.{name}: {folder} was prepared from {origin.source} as {origin.format}" if origin else ""
    same_source = store is not None and source.is_origin_of(store)
    try:
        reader = source.open()
    except MissingDataset as error:
        if store and origin and (same_source or (dataset.store and origin.format == source.format)):
            say(f"Note: {source.source} holds no raw files, so {folder} is used as it is.")
            return Located(folder, store)
        other = f"\n{made}. To use that, give `store` alone." if origin else ""
        elsewhere = f"\nIf the files are elsewhere, add: {shlex.quote(f'datasets.{name}.source=PATH')}"
        raise MissingDataset(f"datasets.{name}: {error}{other or elsewhere}") from None
    if origin and dataset.store and not same_source:
        raise HarnessError(f"{made}, not from {source.location}. To use it, give `store` alone; or name another store.")
    if store and source.is_prepared(reader, store):
        return Located(folder, store, source, reader)
    return Located(folder, None, source, reader, output=None if dataset.store else study.output)
