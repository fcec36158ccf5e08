"""Studies on a real Ray, which is started only inside a network namespace that has nothing but loopback."""

import csv
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import launch_json, result_rows, write_study
from tests.test_launch import SECTIONS

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "--"]
TRACED = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=bind,connect,sendto,sendmsg,sendmmsg", "-s0"]
LAUNCH = [sys.executable, "-m", "harness.launch"]
ADDRESS = re.compile(r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


@pytest.fixture(scope="module", autouse=True)
def namespaces(require):
    works = shutil.which("unshare") and subprocess.run([*ISOLATED, "strace", "-V"], capture_output=True).returncode == 0
    require(works, "needs Linux network namespaces, and the programs unshare, ip and strace")


@pytest.fixture(scope="module")
def traced(tmp_path_factory, store, namespaces):
    """One launch, with a trial that diverges, and a HOME of its own."""
    folder = tmp_path_factory.mktemp("tune")
    (folder / "home").mkdir()
    experiments = SECTIONS["experiments"] | {"wild": {"grid": {"train.lr": [1e30]}}}
    study = write_study(folder, store, **SECTIONS | {"experiments": experiments, "resources": {"cpu": 1}})
    environment = {k: v for k, v in os.environ.items() if k not in ("HARNESS_CACHE", "XDG_CACHE_HOME")}
    command = [*ISOLATED, *TRACED, "-o", folder / "trace", *LAUNCH, study, "train.epochs=3", "--json"]
    home = {"HOME": str(folder / "home")}
    return folder, subprocess.run(command, env=environment | home, capture_output=True, text=True, timeout=600)


def test_a_local_launch_binds_and_contacts_loopback_only(traced):
    calls = ADDRESS.findall((traced[0] / "trace").read_text())
    assert {"bind", "connect"} <= {call for call, _ in calls}
    for call, text in calls:
        address = ipaddress.ip_address(text)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, f"{call} {text}"


def test_trials_get_the_real_home_and_ray_leaves_nothing_in_it(traced):
    assert [path.name for path in (traced[0] / "home").iterdir()] == [".cache"]
    assert list((traced[0] / "home/.cache/harness").glob("*/points.f32"))


def test_one_trial_fails_and_the_others_finish(traced):
    _, done = traced
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["trained"], outcome["pending"], len(outcome["results"])) == (1, 5, 1, 8)
    assert "not finite" in outcome["failed"]["wild lr=1e+30"]
    assert "Traceback" not in done.stderr


def test_tune_logs_a_series_for_each_decay(traced):
    output = traced[0] / "out"
    [logs] = output.glob(f"tune/*/{result_rows(output)[3]['trial']}")
    rows = list(csv.DictReader((logs / "progress.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert float(rows[-1]["test_top1/ema0"]) == pytest.approx(float(result_rows(output)[6]["top1"]), abs=1e-3)
    assert b"test_top1/ema0.999" in next(logs.glob("events.out.tfevents.*")).read_bytes()


def test_tune_and_serial_train_the_same_weights(traced, tmp_path, store):
    threads = torch.get_num_threads()
    launch_json(write_study(tmp_path, store, **SECTIONS), "train.epochs=3", "resources.cpu=1")
    torch.set_num_threads(threads)
    files = [path.relative_to(tmp_path) for path in tmp_path.glob("out/trials/*/model*.safetensors")]
    assert len(files) == 6
    for file in files:
        torch.testing.assert_close(load_file(tmp_path / file), load_file(traced[0] / file), rtol=0, atol=0)


def test_ctrl_c_stops_everything_and_says_how_to_continue(tmp_path, store):
    study = write_study(tmp_path, store)
    command = [*ISOLATED, *LAUNCH, study, "train.epochs=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        try:
            deadline = time.monotonic() + 300
            while not list(Path(tmp_path).glob("out/unfinished/*/checkpoint.pt")):
                assert driver.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            children = psutil.Process(driver.pid).children(recursive=True)
            os.killpg(driver.pid, signal.SIGINT)
            _, stderr = driver.communicate(timeout=120)
        finally:
            driver.kill()
    assert driver.returncode == 130
    assert "Run the same command again" in stderr
    assert "Traceback" not in stderr
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
