"""Buckets, on a fake server that fails on demand. tests/cluster has a real server."""

import itertools
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import bucket
from harness.artifacts import Inventory, Record, TrialFolder
from harness.bucket import BucketPath
from harness.config import Recipe
from harness.data.prepare import Source, prepare
from harness.data.store import FILE, Store
from harness.errors import HarnessError, Unreachable
from harness.failures import diagnose
from harness.files import files_in, remove_tree, write_bytes, write_text
from harness.trial import Trial
from tests.fake_s3 import BUCKET, CUT_REPLY, HANG_UP, ROLE_KEY, FakeS3, Refusal
from tests.helpers import write_ntu

FOLDER = BucketPath(f"{BUCKET}/folder")
LARGE = bytes(range(250))  # three parts
OPERATIONS = {"put", "begin_upload", "upload_part", "complete_upload", "copy", "get", "list", "delete"}
UNAVAILABLE = Refusal(503, "ServiceUnavailable")
DENIED = Refusal(403, "AccessDenied")
EXPIRED = Refusal(400, "ExpiredToken")


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """The server, with a client that knows nothing of this machine's own AWS settings and never sleeps."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    write_credentials(tmp_path, "first-key")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.setattr(bucket, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: None))
    monkeypatch.setattr(bucket, "_answered", set())
    bucket._client.cache_clear()
    with FakeS3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
    bucket._client.cache_clear()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(bucket, "PATIENCE", 0)
    monkeypatch.setattr(bucket, "FIRST_PATIENCE", 0)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(bucket, "PART_BYTES", 100)


def write_credentials(folder, key):
    (folder / "credentials").write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = secret\n")


def fail_request(s3, number, fault):
    """Fail one request, counting from 0 at the next."""
    counter = itertools.count()
    s3.fault = lambda request: fault if next(counter) == number else None


def use_every_operation():
    write_bytes(FOLDER / "large", LARGE)
    write_text(FOLDER / "empty", "")
    write_text(FOLDER / "small é+", "text")
    (FOLDER / "small é+").copy_to(FOLDER / "below/copy")
    assert files_in(FOLDER) == ["below/copy", "empty", "large", "small é+"]
    assert (FOLDER / "below/copy").read_bytes() == b"text"
    assert (FOLDER / "empty").is_file()
    assert not (FOLDER / "below").is_file()
    with (FOLDER / "large").reader() as file:
        file.seek(90)
        assert file.read(20) + file.read() == LARGE[90:]
    remove_tree(FOLDER)
    assert files_in(FOLDER) == []


@pytest.mark.parametrize(
    "fault",
    [
        UNAVAILABLE,
        Refusal(500, "InternalError"),
        Refusal(409, "OperationAborted"),
        Refusal(429, "TooManyRequests"),
        Refusal(400, "RequestTimeout"),
        HANG_UP,
        CUT_REPLY,
    ],
    ids=str,
)
def test_every_request_is_repeated_after_a_passing_failure(s3, small_parts, fault):
    faults = itertools.cycle([fault, None])
    s3.fault = lambda request: next(faults)
    use_every_operation()
    assert s3.requests[::2] == s3.requests[1::2]
    assert {request.operation for request in s3.requests} == OPERATIONS


@pytest.mark.parametrize("operation", ["copy", "complete_upload"])
def test_an_error_inside_a_reply_of_status_200_is_a_failure(s3, small_parts, operation):
    faults = [Refusal(200, "InternalError")]
    s3.fault = lambda request: faults.pop() if faults and request.operation == operation else None
    use_every_operation()
    assert not faults


@pytest.mark.parametrize("operation", sorted(OPERATIONS))
@pytest.mark.parametrize(("fault", "kind"), [(UNAVAILABLE, "storage"), (DENIED, "other")])
def test_no_lasting_failure_counts_as_success(s3, small_parts, impatient, operation, fault, kind):
    s3.fault = lambda request: fault if request.operation == operation else None
    with pytest.raises(HarnessError, match=f"s3://bucket/folder.*{fault.code}") as raised:
        use_every_operation()
    assert diagnose(raised.value).kind == kind
    assert s3.uploads == {}


def test_prepare_fails_and_keeps_the_old_store_if_the_upload_fails(s3, impatient, tmp_path):
    source = Source("ntu60", str(tmp_path / "raw"))
    write_ntu(tmp_path / "raw", "S001C001P001R001A001")
    prepare(source, FOLDER)
    write_ntu(tmp_path / "raw", "S001C001P001R001A002")
    s3.fault = lambda request: UNAVAILABLE if request[:2] == ("put", f"folder/{FILE}") else None
    with pytest.raises(Unreachable):
        prepare(source, FOLDER)
    assert len(Store(FOLDER).index) == 1
    s3.fault = lambda request: None
    assert len(prepare(source, FOLDER).index) == 2


def test_a_trial_is_published_with_all_its_files_or_not_at_all(s3, impatient):
    recipe = Recipe.model_validate({"data": {"dataset": "toy", "split": "xsub"}})
    trial = Trial(recipe=recipe, decays=(0,), store=Path(), fingerprint="0")
    record = Record(trial=trial, code="0", train_clips=1, parameters=1, environment={}, history=[])
    folder = TrialFolder(FOLDER, trial.name)
    for number in itertools.count():
        s3.objects.clear()
        s3.requests.clear()
        fail_request(s3, number, UNAVAILABLE)
        try:
            for name in trial.result_files():
                write_text(folder.results / name, name)
            folder.publish(record)
        except Unreachable:
            s3.fault = lambda request: None
            published = set(files_in(folder.finished))
            assert "trial.json" not in published or published >= set(trial.result_files())
        else:
            break
    assert number == len(s3.requests)  # so every one of them has failed once, and was noticed
    s3.fault = lambda request: None
    assert trial.name in Inventory(FOLDER).records


def test_expired_credentials_are_read_again(s3, tmp_path):
    def expire(request):
        write_credentials(tmp_path, "second-key")
        return EXPIRED if request.access_key == "first-key" else None

    s3.fault = expire
    assert not (FOLDER / "file").is_file()
    assert [request.access_key for request in s3.requests] == ["first-key", "second-key"]


def test_credentials_that_stay_expired_are_named(s3, impatient):
    s3.fault = lambda request: EXPIRED
    with pytest.raises(Unreachable, match="Renew the AWS credentials"):
        write_text(FOLDER / "file", "text")


def test_a_profile_may_assume_a_role(s3, tmp_path, monkeypatch):
    role = "arn:aws:iam::123456789012:role/trainer"
    (tmp_path / "config").write_text(f"[profile lab]\nrole_arn = {role}\nsource_profile = default\n")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    write_text(FOLDER / "file", "text")
    assert s3.requests == [("assume_role", "", "first-key"), ("put", "folder/file", ROLE_KEY)]

    bucket._client.cache_clear()
    s3.fault = lambda request: DENIED if request.operation == "assume_role" else None
    with pytest.raises(HarnessError, match="AssumeRole"):
        (FOLDER / "file").read_bytes()


def test_a_public_bucket_needs_no_credentials(s3, tmp_path):
    (tmp_path / "credentials").unlink()
    s3.objects["folder/file"] = b"text"
    assert (FOLDER / "file").read_bytes() == b"text"
    assert s3.requests[0].access_key is None


def test_a_misspelt_profile_or_bucket_is_named(s3, monkeypatch):
    with pytest.raises(HarnessError, match="NoSuchBucket"):
        BucketPath("bukket/file").is_file()
    monkeypatch.setenv("AWS_PROFILE", "labb")
    with pytest.raises(HarnessError, match="labb"):
        (FOLDER / "file").is_file()


@pytest.mark.parametrize("change", [lambda old: old[::-1], lambda old: old[:2], lambda old: None])
def test_a_store_that_changes_while_it_is_read_is_not_called_damaged(s3, store, change):
    old = (store.folder / FILE).read_bytes()
    s3.objects[f"folder/{FILE}"] = old
    opened = Store(FOLDER)
    s3.objects[f"folder/{FILE}"] = change(old)
    with pytest.raises(Unreachable, match="changed while it was being read"):
        list(opened.points())


def test_a_file_that_keeps_changing_is_read_whole(s3):
    def grow(request):
        s3.objects["folder/status.json"] = b"[" + b" " * len(s3.requests) + b"]"

    s3.fault = grow
    assert (FOLDER / "status.json").read_bytes() == b"[ ]"


def test_folder_markers_of_other_clients_are_not_files(s3):
    s3.objects.update(dict.fromkeys(["folder/", "folder/below/", "folder/below/file", "folder2/file"], b""))
    assert files_in(FOLDER) == ["below/file"]
    remove_tree(FOLDER)
    assert list(s3.objects) == ["folder2/file"]
