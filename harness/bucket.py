"""Paths in an S3 bucket, which wait for a server that is briefly unreachable.

Each machine finds its own credentials, region and endpoint, as the AWS CLI does. The client is boto3, because
pyarrow's drops the error of an upload's last request and ignores profiles that assume a role. It is imported only
when a bucket is used.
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
from typing import Any, NamedTuple, Self

from harness.errors import HarnessError, Unreachable

SCHEME = "s3://"
PATIENCE = 300  # seconds for which a failing request is repeated
FIRST_PATIENCE = 10  # the same for a server that has never answered, which is more likely a wrong address
SILENCE = 15  # seconds without a byte, after which a request counts as failed
PART_BYTES = 32 * 2**20  # a larger file is uploaded in parts. S3 takes 10,000 of them.

RETRIED_STATUSES = {408, 409, 429}  # beside every 5xx but 501, which means "not implemented"
RETRIED_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "Throttling"}  # these come with status 400
EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}

log = logging.getLogger(__name__)
_answered: set[str] = set()  # buckets


@functools.cache
def _client() -> Any:
    """Make the S3 client. On a machine without credentials it is anonymous, which is enough for a public bucket."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)  # boto3 reads only AWS_DEFAULT_REGION
    config = Config(
        signature_version=None if session.get_credentials() else UNSIGNED,
        connect_timeout=5,
        read_timeout=SILENCE,
        retries={"total_max_attempts": 1},  # `BucketPath._ask` does the retrying
        # Many S3-compatible servers lack Amazon's newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.client("s3", config=config)


def _error_code(error: Exception) -> str:
    """Return S3's name for an error, such as "NoSuchKey", or "" if the server gave none."""
    response = getattr(error, "response", None) or {}
    return response.get("Error", {}).get("Code", "")


def _describe(error: Exception) -> str:
    """Word an error without boto3's count of retries, which knows nothing of ours."""
    return re.sub(r" \(reached max retries: \d+\)", "", str(error)).rstrip(".")


def _is_transient(error: Exception) -> bool:
    """Say whether the same request may succeed later."""
    from botocore import exceptions

    if not isinstance(error, exceptions.ClientError):
        network_errors = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
        return isinstance(error, network_errors)
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    if status in RETRIED_STATUSES or (status >= 500 and status != 501):
        return True
    code = _error_code(error)
    if code == str(status):  # boto3 found no S3 error in the reply: it was cut short, or came from a proxy
        return True
    return code in RETRIED_CODES | EXPIRED_CODES


class _Version(NamedTuple):
    """One state of a file."""

    etag: str
    size: int


@dataclass(frozen=True, order=True)
class BucketPath:
    """A file or folder in a bucket. Where a method has the name of one of `pathlib.Path`, it does the same."""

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
        try:
            self._version()
        except FileNotFoundError:
            return False
        return True

    def read_bytes(self) -> bytes:
        """Read the file in one request, so that a file which is being replaced comes whole, old or new."""
        return self._ask(lambda s3: s3.get_object(**self._address)["Body"].read())

    def unlink(self, missing_ok: bool = False) -> None:
        """Delete the file. Amazon's S3 does not say whether there was one."""
        try:
            self._call("delete_object")
        except FileNotFoundError:
            if not missing_ok:
                raise

    def reader(self) -> "_Reader":
        return _Reader(self)

    def listing(self) -> dict[str, float]:
        """List every file below, by its relative path, with the time of its writing on the server's clock."""
        return {name: written for name, written in self._objects().items() if name and not name.endswith("/")}

    def upload(self, source: Path) -> None:
        """Replace this file with a local one. Until that has succeeded, the bucket keeps what it had."""
        if source.stat().st_size > PART_BYTES:
            self._upload_in_parts(source)
        else:
            self._call("put_object", Body=source.read_bytes())

    def copy_to(self, target: "BucketPath") -> None:
        target._call("copy_object", CopySource=self._address)

    def remove_tree(self) -> None:
        for name in sorted(self._objects(), reverse=True):  # a folder's marker goes after its files
            (self / name).unlink(missing_ok=True)

    @property
    def _address(self) -> dict[str, str]:
        bucket, _, key = self.key.partition("/")
        return {"Bucket": bucket, "Key": key}

    def _version(self) -> _Version:
        """Fetch the file's first byte, for the headers. A HEAD request's errors would not name their cause."""

        def request(s3: Any) -> _Version:
            try:
                response = s3.get_object(**self._address, Range="bytes=0-0")
            except s3.exceptions.ClientError as error:
                if _error_code(error) == "InvalidRange":
                    return _Version(etag="", size=0)
                raise
            body = response["Body"].read()
            total = response.get("ContentRange", "").rpartition("/")[2]
            return _Version(response.get("ETag", ""), int(total or len(body)))

        return self._ask(request)

    def _objects(self) -> dict[str, float]:
        """Like `listing`, but with the empty objects by which other clients mark folders."""
        prefix = self._address["Key"] + "/"
        query = {"Bucket": self._address["Bucket"], "Prefix": prefix}
        found = {}
        while True:
            page = self._ask(lambda s3: s3.list_objects_v2(**query))
            for entry in page.get("Contents", []):
                found[entry["Key"].removeprefix(prefix)] = entry["LastModified"].timestamp()
            if not page["IsTruncated"]:
                return found
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _upload_in_parts(self, source: Path) -> None:
        """Upload a large file. Unlike boto3's `upload_file`, this repeats only the request that failed."""
        upload = self._call("create_multipart_upload")["UploadId"]
        try:
            parts: list[dict[str, Any]] = []
            with source.open("rb") as file:
                while block := file.read(PART_BYTES):
                    number = len(parts) + 1
                    response = self._call("upload_part", UploadId=upload, PartNumber=number, Body=block)
                    parts.append({"PartNumber": number, "ETag": response["ETag"]})
            self._call("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts})
        except BaseException:
            # Abandoned parts cost money. One attempt to drop them is all that Ctrl-C can wait for.
            with contextlib.suppress(Exception):
                _client().abort_multipart_upload(**self._address, UploadId=upload)
            raise

    def _call(self, operation: str, **arguments: Any) -> Any:
        """Call one of the client's methods on this file."""
        return self._ask(lambda s3: getattr(s3, operation)(**self._address, **arguments))

    def _ask[T](self, request: Callable[[Any], T]) -> T:
        """Make a request with the client, and repeat it for as long as its error may pass."""
        from botocore.exceptions import BotoCoreError, ClientError

        bucket = self._address["Bucket"]
        started = time.monotonic()
        warned = False
        while True:
            try:
                answer = request(_client())
            except (BotoCoreError, ClientError, ValueError) as error:  # a ValueError is a malformed endpoint
                if _error_code(error) == "NoSuchKey":
                    _answered.add(bucket)
                    raise FileNotFoundError(f"{self} does not exist") from None
                if not _is_transient(error):
                    _client.cache_clear()  # an anonymous one may have missed credentials by a moment
                    raise HarnessError(
                        f"{self}: {_describe(error)}. Check that the bucket exists, and this machine's AWS credentials."
                    ) from None

                if _error_code(error) in EXPIRED_CODES:
                    _client.cache_clear()  # the next one reads the credentials again
                    problem = "says that this machine's AWS credentials have expired"
                    remedy = "Renew the AWS credentials."
                else:
                    problem = "does not answer"
                    remedy = "Check the network and endpoint."

                waited = time.monotonic() - started
                if waited > (PATIENCE if bucket in _answered else FIRST_PATIENCE):
                    raise Unreachable(f"{self} cannot be reached: {_describe(error)}. {remedy}") from None
                if waited > 2 and not warned:
                    warned = True
                    log.warning(f"{SCHEME}{bucket} {problem}. Trying again.")
                time.sleep(min(0.1 + waited, 5))
            else:
                _answered.add(bucket)
                return answer


class _Reader(io.RawIOBase):
    """A file that fetches only the ranges that are read, and never mixes those of two versions."""

    def __init__(self, path: BucketPath) -> None:
        self._path = path
        self._version = path._version()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._version.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._version.size
        if size >= 0:
            end = min(end, self._position + size)
        if end <= self._position:
            return b""
        data = self._path._ask(lambda s3: self._fetch(s3, self._position, end))
        self._position = end
        return data

    def _fetch(self, s3: Any, start: int, end: int) -> bytes:
        changed = Unreachable(f"{self._path} changed while it was being read. Run the same command again.")
        try:
            response = s3.get_object(**self._path._address, Range=f"bytes={start}-{end - 1}")
        except s3.exceptions.ClientError as error:
            if _error_code(error) in ("NoSuchKey", "InvalidRange"):
                raise changed from None
            raise
        data = response["Body"].read()
        if response.get("ETag", "") != self._version.etag:
            raise changed
        return data
