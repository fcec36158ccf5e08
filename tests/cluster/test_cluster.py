"""A real head, two workers with a fake GPU each, and a real S3 server, all on hosts of their own."""

import shutil
import signal
import sys
from collections import Counter

import pytest

from harness.artifacts import Inventory
from tests.cluster.lab import ADDRESS, BUCKET, DISK, SHARED
from tests.cluster.studies import STUDY, fetched, has_whole_curves, running, status, write_study
from tests.helpers import OWN_NETWORK, result_rows, until, weights

EPOCHS = 6
FAKE = {"HARNESS_FAKE_GPUS": "1"}


@pytest.fixture(scope="module")
def undisturbed(lab):
    return write_study(lab, seeds=4, epochs=EPOCHS)


@pytest.fixture(scope="module")
def storage(lab):
    return lab.storage()


@pytest.fixture(scope="module")
def head(lab, storage, undisturbed):
    return lab.head()


@pytest.fixture(scope="module")
def workers(lab, head):
    return [lab.worker(name, cpus=2, gpus=1, **FAKE) for name in ("left", "right")]


def launch(head, output, *arguments, **variables):
    return head.launch(STUDY, f"output={output}", "--address", ADDRESS, *arguments, **variables)


def refusal(command):
    stderr = command.wait(code=1, seconds=120).stderr
    assert "Traceback" not in stderr
    return stderr


def test_a_cluster_without_workers_is_refused(head):
    assert "no node with cores" in refusal(launch(head, SHARED / "none"))


def test_a_study_in_a_bucket(head, workers, undisturbed):
    """The raw data is on the head alone, and `auto` goes by the workers."""
    output = f"{BUCKET}/first"
    launched = launch(head, output, "resources.gpu=auto", "--json")
    assert launched.json()["trained"] == 4
    places = {trial["trial"]: trial["where"] for trial in status(workers[0], output)["trials"]}
    assert set(places.values()) == {"left GPU 0", "right GPU 0"}
    copy = fetched(head, output)
    assert weights(copy) == undisturbed
    assert len(result_rows(copy)) == 8
    assert has_whole_curves(copy, EPOCHS)
    assert [
        path for name in (".lock", ".launch", "unfinished") for path in (copy / name).rglob("*") if path.is_file()
    ] == []
    opened = f"from ray.tune import ExperimentAnalysis as E; print(E('{output}/tune').dataframe()['epoch'].tolist())"
    assert head.python("-c", opened).wait().stdout.strip() == str([EPOCHS] * 4)
    assert launch(head, output, "--json").json()["trained"] == 0
    assert list(head.disk.glob(".cache/harness/*/points.f32")) == []
    for worker in workers:  # each decoded the store before its first trial's first epoch, and not again
        [points] = worker.disk.glob(".cache/harness/*/points.f32")
        own = [record for name, record in Inventory(copy).records.items() if places[name].startswith(worker.name)]
        assert points.stat().st_mtime < min(record.history[0].ended for record in own)


def test_ray_job_submit_on_a_shared_folder(lab, head, workers, undisturbed):
    def submit(output):
        job = [sys.executable, "-m", "harness.launch", "study.yaml", f"output={output}", "resources.gpu=0.5"]
        return head.run("ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=project", "--", *job)

    (head.disk / "project").mkdir()
    shutil.copy(lab.shared / STUDY.name, head.disk / "project")
    assert "would be deleted" in submit("results/lost").wait(code=1).stdout
    assert "2 suitable nodes" in submit(SHARED / "job").wait().stdout
    assert weights(lab.shared / "job") == undisturbed


def test_a_users_network_is_sent_to_the_workers(head, workers):
    (head.disk / "my_net.py").write_text(OWN_NETWORK)
    assert launch(head, SHARED / "own", "model.name=my_net:Net", "train.epochs=1", "--json").json()["trained"] == 4


@pytest.mark.parametrize(("share", "each"), [(1, 1), (0.5, 2)])
def test_gpus_are_shared_as_asked_and_sigterm_frees_them(head, workers, share, each):
    output = SHARED / f"placement{each}"
    seeds = "experiments.seeds.grid.train.seed=[0, 1, 2, 3, 4]"
    launched = launch(head, output, f"resources.gpu={share}", "train.epochs=100000", seeds)

    def is_under_way():
        trials = running(head, output)
        return len(trials) >= 2 * each and any(trial["epoch"] for trial in trials)

    until(is_under_way, pause=0.5)
    places = Counter(trial["where"] or trial["state"] for trial in status(head, output)["trials"])
    assert places == {"left GPU 0": each, "right GPU 0": each, "queued": 5 - 2 * each}
    until(lambda: [len(worker.trials()) for worker in workers] == [each, each], seconds=30)
    launched.send(signal.SIGTERM)
    assert "Run the same command again" in launched.wait(code=130, seconds=60).stderr
    until(lambda: not any(worker.trials() for worker in workers), seconds=60)


def test_storage_that_workers_cannot_see_is_refused_before_training(lab, head, workers):
    assert "cannot see the output, /srv/disk/private" in refusal(launch(head, DISK / "private"))
    assert [host.name for host in lab.hosts if (host.disk / "private").exists()] == []
    stderr = refusal(launch(head, SHARED / "seen", f"datasets.toy.store={DISK / 'store'}"))
    assert "cannot see the store /srv/disk/store" in stderr
    assert not (lab.shared / "seen/unfinished").exists()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["resources.cpu=3"], {}, "the largest suitable node has 2"),
        (["--address=10.77.0.1:1"], {}, "No Ray cluster answers"),
        (["--address=http://10.77.0.1:8265"], {}, "ray job submit"),
        (["--address=127.0.0.1:8265"], {}, "the head's HOST:PORT"),
        ([], {"RAY_AUTH_TOKEN": "wrong"}, "needs its token"),
        ([f"output={BUCKET}/denied"], {"AWS_SECRET_ACCESS_KEY": "wrong"}, "AWS credentials"),
    ],
)
def test_mistakes(head, workers, arguments, variables, message):
    assert message in refusal(launch(head, SHARED / "mistake", *arguments, **variables))


def test_a_machine_that_is_no_node_is_told_so(storage, head):
    assert "not a node" in refusal(launch(storage, SHARED / "outside"))


def test_publishing_to_a_bucket_can_stop_at_any_request(head):
    assert int(head.python("-m", "tests.cluster.cut_requests", f"{BUCKET}/cut é").wait().stdout) > 10


UPLOAD_IN_PARTS = """
import random
from harness import bucket
from harness.files import location, write_bytes

bucket.PART_BYTES = 5 * 2**20  # the least that S3 takes
content = random.randbytes(11 * 2**20)
path = location("s3://lab/large/file")
write_bytes(path, content)
assert path.read_bytes() == content
assert path.is_file() and not path.parent.is_file()
"""


def test_a_large_file_is_uploaded_in_parts(storage):
    storage.python("-c", UPLOAD_IN_PARTS).wait()


def test_lost_trial_node_storage_and_driver(lab, storage, head, workers):
    """One after another, in a study that then ends as if nothing had happened."""
    epochs, output = 40, f"{BUCKET}/faults"
    expected = write_study(lab, seeds=2, epochs=epochs)

    def advance():
        """Until every unfinished trial has done another epoch."""
        before = [trial["epoch"] for trial in status(head, output)["trials"]] or [0, 0]

        def has_advanced():
            now = [trial["epoch"] for trial in running(head, output)]
            return len(now) == 2 and now[0] > before[0] and now[1] > before[1]

        until(has_advanced, pause=0.5)

    first = launch(head, output)
    advance()
    assert "Another process is writing" in refusal(launch(head, output))
    until(workers[0].trials)[0].kill()
    advance()
    storage.plug(False)
    until(lambda: "does not answer" in first.stderr)
    storage.plug(True)
    workers[1].kill()
    lab.worker("spare", cpus=2, gpus=1, **FAKE)
    advance()
    assert "running   seeds seed=" in first.stderr and " on spare" in first.stderr
    assert first.stderr.count("retrying") == 2
    first.send(signal.SIGKILL)
    launch(head, output).wait()
    copy = fetched(head, output)
    assert weights(copy) == expected
    assert has_whole_curves(copy, epochs)
