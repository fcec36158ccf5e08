"""Paths in an S3 bucket, which wait for a server that is briefly unreachable.

Credentials, region and endpoint are found as by any AWS client, on each machine for itself.
"""

import contextlib
import functools
import io
import logging
import os
import posixpath
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pyarrow import fs

from harness.errors import HarnessError, Unreachable

SCHEME = "s3://"
PATIENCE, FIRST_PATIENCE = 300, 10  # seconds. A server that has never answered is more likely a wrong address.
SILENCE = 15  # seconds without a byte, after which a request is made anew
PASSING = re.compile(r"NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTL|UNAVAILABLE|INTERNAL_FAILURE|HTTP status 5")

T = TypeVar("T")
log = logging.getLogger(__name__)
_answered: set[str] = set()


@functools.cache
def _filesystem(bucket: str) -> fs.FileSystem:
    """Not `from_uri`, which cannot set a timeout: a request into a dead link would then hang for many minutes."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=5,
        request_timeout=SILENCE,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),  # Ctrl-C can interrupt ours
    )


@dataclass(frozen=True, order=True)
class BucketPath:
    """Where a method has the name of one of `pathlib.Path`, it does the same."""

    key: str  # with the bucket's name in front

    def __str__(self) -> str:
        return SCHEME + self.key

    def __truediv__(self, relative: str) -> Self:
        return type(self)(f"{self.key}/{relative}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return type(self)(posixpath.dirname(self.key))

    def absolute(self) -> Self:
        return self

    def is_file(self) -> bool:
        return self._ask(lambda s3: s3.get_file_info(self.key).is_file)

    def read_bytes(self) -> bytes:
        return self._ask(lambda s3: s3.open_input_file(self.key).read())

    def unlink(self, missing_ok: bool = False) -> None:
        with contextlib.suppress(*[FileNotFoundError] * missing_ok):
            self._ask(lambda s3: s3.delete_file(self.key))

    def reader(self) -> "_Reader":
        return _Reader(self)

    def listing(self) -> dict[str, float]:
        """Every file below, by its relative path, with the time of its writing on the server's clock."""
        found = self._ask(lambda s3: s3.get_file_info(fs.FileSelector(self.key, allow_not_found=True, recursive=True)))
        return {info.path[len(self.key) + 1 :]: info.mtime.timestamp() for info in found if info.is_file}

    def upload(self, source: Path) -> None:
        """In one call, because a stream that Ctrl-C closed would commit whatever it held."""
        local = {"source_filesystem": fs.LocalFileSystem(), "use_threads": False}
        self._ask(lambda s3: fs.copy_files(str(source), self.key, destination_filesystem=s3, **local))

    def copy_to(self, target: "BucketPath") -> None:
        self._ask(lambda s3: s3.copy_file(self.key, target.key))

    def remove_tree(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask(lambda s3: s3.delete_dir(self.key))

    def _ask(self, request: Callable[[Any], T]) -> T:
        bucket, started, warned = self.key.partition("/")[0], time.monotonic(), False
        while True:
            try:
                answer = request(_filesystem(bucket))
            except FileNotFoundError:
                raise
            except OSError as error:
                if not PASSING.search(str(error)):
                    raise HarnessError(
                        f"{self}: {error}. Check that the bucket exists, and this machine's AWS credentials."
                    ) from None
                if (waited := time.monotonic() - started) > (PATIENCE if bucket in _answered else FIRST_PATIENCE):
                    raise Unreachable(f"{self} cannot be reached: {error}. Check the network and endpoint.") from None
                if waited > 2 and not warned:
                    warned = True
                    log.warning(f"{SCHEME}{bucket} does not answer. Waiting for it.")
                time.sleep(min(0.1 + waited, 5))
            else:
                _answered.add(bucket)
                return answer


class _Reader(io.RawIOBase):
    """Fetches only the ranges that are read."""

    def __init__(self, path: BucketPath) -> None:
        self._path, self._position = path, 0
        self._file = path._ask(lambda s3: s3.open_input_file(path.key))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size())[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        wanted = self._file.size() if size < 0 else size
        data = self._path._ask(lambda _: self._file.read_at(wanted, self._position))
        self._position += len(data)
        return data
