"""Reads a source's parts on every core, in order, with only a few in memory at a time."""

import copy
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor

from harness.machine import usable_cores
from harness.readers.base import Reader
from harness.readers.parts import Part

CHUNK_PARTS, CHUNK_BYTES = 64, 16 * 2**20
BYTES_PER_WORKER = 128 * 2**20  # less is read sooner than a process starts
BYTES_PER_PART = 2**16  # what opening or generating one costs, as if read


def read_all[T](read: Callable[[Reader, list[Part]], T], reader: Reader) -> Generator[tuple[int, T], None, None]:
    """What `read` makes of each chunk of parts, with the number of those parts."""
    work = sum(reader.effort * part.size + BYTES_PER_PART for part in reader.parts)
    workers = min(usable_cores(), work // BYTES_PER_WORKER)
    if workers < 2:
        yield from ((len(parts), read(reader, parts)) for parts in _chunked(reader.parts))
        return
    light = copy.copy(reader)
    light.parts = []  # each task brings its own
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)
    try:
        running: deque[tuple[int, Future[T]]] = deque()
        for parts in _chunked(reader.parts):
            running.append((len(parts), pool.submit(read, light, parts)))
            if len(running) > 2 * workers:
                count, future = running.popleft()
                yield count, future.result()
        yield from ((count, future.result()) for count, future in running)
    finally:
        pool.shutdown(cancel_futures=True)


def _chunked(parts: list[Part]) -> Iterator[list[Part]]:
    size = max(1, min(CHUNK_PARTS, CHUNK_BYTES * len(parts) // (1 + sum(part.size for part in parts))))
    return (parts[start : start + size] for start in range(0, len(parts), size))


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
