"""A small S3 and STS server on loopback, which fails the requests that a test picks."""

import hashlib
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "bucket"
ROLE_KEY = "key-of-the-role"
PAGE = 3  # keys in one page of a listing


class Request(NamedTuple):
    operation: str
    key: str
    access_key: str | None


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: dict = {}


HANG_UP = "hang up"  # before the request is carried out
CUT_REPLY = "cut reply"  # after it is carried out


def xml(tag, content):
    return f"<{tag}>{content}</{tag}>"


def error(status, code):
    return Reply(status, xml("Error", xml("Code", code) + xml("Message", code)).encode())


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class FakeS3(ThreadingHTTPServer):
    """`fault(request)` is asked about each request. It returns a `Refusal`, HANG_UP, CUT_REPLY or None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.uploads = {}  # the parts of each unfinished one
        self.requests = []
        self.fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        address = urlsplit(self.path)
        self.bucket, _, self.key = unquote(address.path)[1:].partition("/")
        self.query = dict(parse_qsl(address.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signer = re.search(r"Credential=([^/]+)", self.headers.get("Authorization", ""))
        request = Request(self.operation(), self.key, signer[1] if signer else None)
        self.server.requests.append(request)

        fault = self.server.fault(request)
        if fault == HANG_UP:
            self.close_connection = True
        elif isinstance(fault, Refusal):
            self.send(error(fault.status, fault.code))
        elif self.bucket not in ("", BUCKET):
            self.send(error(404, "NoSuchBucket"))
        else:
            self.send(getattr(self, request.operation)(), cut=fault == CUT_REPLY)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def operation(self):
        if not self.bucket:
            return "assume_role"
        if "uploads" in self.query:
            return "begin_upload"
        if "uploadId" in self.query:
            return {"PUT": "upload_part", "POST": "complete_upload", "DELETE": "abort_upload"}[self.command]
        if "list-type" in self.query:
            return "list"
        if "x-amz-copy-source" in self.headers:
            return "copy"
        return self.command.lower()

    def send(self, reply, cut=False):
        if cut:
            self.close_connection = True
            if not reply.body:
                return
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body[: len(reply.body) // 2] if cut else reply.body)

    def log_message(self, *_):
        """Stay quiet."""

    def get(self):
        content = self.server.objects.get(self.key)
        if content is None:
            return error(404, "NoSuchKey")
        headers = {"ETag": etag(content)}
        if "Range" not in self.headers:
            return Reply(200, content, headers)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if first >= len(content):
            return error(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return Reply(206, content[first : last + 1], headers)

    def put(self):
        self.server.objects[self.key] = self.body
        return Reply()

    def delete(self):
        self.server.objects.pop(self.key, None)
        return Reply(204)

    def copy(self):
        source = unquote(self.headers["x-amz-copy-source"]).partition("/")[2]
        self.server.objects[self.key] = self.server.objects[source]
        return Reply(body=xml("CopyObjectResult", xml("ETag", "copied")).encode())

    def list(self):
        after = self.query.get("continuation-token", "")
        keys = sorted(key for key in self.server.objects.copy() if key.startswith(self.query["prefix"]) and key > after)
        content = xml("IsTruncated", "true" if len(keys) > PAGE else "false")
        for key in keys[:PAGE]:
            content += xml("Contents", xml("Key", escape(key)) + xml("LastModified", "2020-01-01T00:00:00Z"))
        if len(keys) > PAGE:
            content += xml("NextContinuationToken", escape(keys[PAGE - 1]))
        return Reply(body=xml("ListBucketResult", content).encode())

    def begin_upload(self):
        upload = str(len(self.server.requests))
        self.server.uploads[upload] = {}
        return Reply(body=xml("InitiateMultipartUploadResult", xml("UploadId", upload)).encode())

    def upload_part(self):
        self.server.uploads[self.query["uploadId"]][int(self.query["partNumber"])] = self.body
        return Reply(headers={"ETag": etag(self.body)})

    def complete_upload(self):
        """As on Amazon's S3, completing an upload a second time succeeds."""
        if parts := self.server.uploads.pop(self.query["uploadId"], None):
            numbers = re.findall(rb"<PartNumber>(\d+)", self.body)
            self.server.objects[self.key] = b"".join(parts[int(number)] for number in numbers)
        return Reply(body=xml("CompleteMultipartUploadResult", xml("ETag", "completed")).encode())

    def abort_upload(self):
        self.server.uploads.pop(self.query["uploadId"], None)
        return Reply(204)

    def assume_role(self):
        fields = {
            "AccessKeyId": ROLE_KEY,
            "SecretAccessKey": "secret",
            "SessionToken": "token",
            "Expiration": "2100-01-01T00:00:00Z",
        }
        credentials = xml("Credentials", "".join(xml(name, value) for name, value in fields.items()))
        return Reply(body=xml("AssumeRoleResponse", xml("AssumeRoleResult", credentials)).encode())
