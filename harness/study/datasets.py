"""Finds the store of each dataset that a study uses, and prepares it from its source when it has to."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from harness.data.prepare import Source, prepare
from harness.data.store import FILE, Store
from harness.errors import HarnessError
from harness.readers import READERS
from harness.readers.base import Reader
from harness.study.spec import Study


@dataclass(frozen=True)
class Located:
    """A dataset that exists: either its store is up to date, or its source is there to make one."""

    folder: Path
    store: Store | None = None
    source: Source | None = None
    reader: Reader | None = None

    def prepared(self) -> Store:
        if self.store:
            return self.store
        assert self.source is not None
        return prepare(self.source, self.folder, self.reader)


class MissingDataset(HarnessError):
    pass


def locate(study: Study, name: str) -> Located:
    """Writes nothing."""
    dataset = study.datasets[name]
    folder = dataset.store or study.output / "data" / f"{quote(name, safe='')}.store"
    store = Store(folder) if (folder / FILE).exists() else None
    if dataset.format is None:
        if store is None:
            raise MissingDataset(f"datasets.{name}: {folder} is not a store. Make one with `harness prepare`.")
        return Located(folder, store)
    source = Source(dataset.format, dataset.source or "default", dataset.exclude, dataset.skip_bad)
    origin = store.manifest.origin if store else None
    same_source = origin is not None and (origin.format, origin.source) == (source.format, source.location)
    source_is_gone = READERS[source.format].reads_files and not Path(source.location).exists()
    if store and source_is_gone and (same_source or dataset.store):
        return Located(folder, store)  # raw files may be deleted once they are prepared
    if origin and dataset.store and not same_source:
        raise HarnessError(
            f"datasets.{name}: {folder} was prepared from {origin.source}, not {source.location}. "
            "To use it as it is, set `format` and `source` to null; otherwise name another store."
        )
    try:
        reader = source.open()
    except HarnessError as error:
        raise (MissingDataset if source_is_gone else HarnessError)(f"datasets.{name}: {error}") from None
    return Located(folder, store if store and source.is_prepared(reader, store) else None, source, reader)
