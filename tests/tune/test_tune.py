"""Studies on a real Ray, which is started only inside a network namespace that has nothing but loopback."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster.kernel_cache import share_kernels
from tests.helpers import OWN_NETWORK, launch, launch_json, result_rows, status, until, weights, write_study
from tests.test_launch import SECTIONS

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "--"]
TRACED = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=bind,connect,sendto,sendmsg,sendmmsg", "-s0"]
LAUNCH = [sys.executable, "-m", "harness.launch"]
ADDRESS = re.compile(r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
LAUNCH_ON_TWO_GPUS = """
from harness import launch
from harness.gpu import devices

devices.survey = lambda: [devices.Gpu("0", ""), devices.Gpu("1", "")]
launch.app()
"""
FIRST_GPU_IS_FULL = """
import os
from harness.errors import GpuUnavailable

class Picky(Net):
    def __init__(self, settings, task):
        super().__init__(settings, task)
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "0":
            with open(settings.options["log"], "a") as log:
                print("refused", file=log)
            raise GpuUnavailable("GPU 0 is full.")
"""


@pytest.fixture(scope="module", autouse=True)
def namespaces(require):
    works = shutil.which("unshare") and subprocess.run([*ISOLATED, "strace", "-V"], capture_output=True).returncode == 0
    require(works, "needs Linux network namespaces, and the programs unshare, ip and strace")


@pytest.fixture(scope="module")
def traced(tmp_path_factory, store, namespaces):
    """One launch, with the dashboard, a trial that diverges, and a HOME of its own."""
    folder = tmp_path_factory.mktemp("tune")
    share_kernels(folder / "home")
    experiments = SECTIONS["experiments"] | {"wild": {"grid": {"train.lr": [1e30]}}}
    study = write_study(folder, store, **SECTIONS | {"experiments": experiments, "resources": {"cpu": 1}})
    environment = {k: v for k, v in os.environ.items() if k not in ("HARNESS_CACHE", "XDG_CACHE_HOME")}
    command = [*ISOLATED, *TRACED, "-o", folder / "trace", *LAUNCH, study, "train.epochs=3", "--json", "--dashboard"]
    home = {"HOME": str(folder / "home")}
    return folder, subprocess.run(command, env=environment | home, capture_output=True, text=True, timeout=600)


def test_a_local_launch_binds_and_contacts_loopback_only(traced):
    calls = ADDRESS.findall((traced[0] / "trace").read_text())
    assert "dashboard is at http://127.0.0.1:" in traced[1].stderr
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
    assert "retrying" not in done.stderr


def test_experiment_analysis_opens_the_results_wherever_they_are_moved(traced, tmp_path):
    from ray.tune import ExperimentAnalysis  # this starts nothing

    shutil.copytree(traced[0] / "out/tune", tmp_path / "moved")
    analysis, rows = ExperimentAnalysis(tmp_path / "moved"), result_rows(traced[0] / "out")
    assert len(analysis.trials) == 5
    table = analysis.dataframe().set_index("trial_id")
    for row in rows:
        if row["stream"] != "fused":
            top1 = table.loc[row["trial"], f"{row['evaluated_on']}_top1/ema{float(row['ema']):g}"]
            assert top1 == pytest.approx(float(row["top1"]), abs=1e-3)
            assert table.loc[row["trial"], "config/data.stream"] == row["stream"]
            assert analysis.trial_dataframes[row["trial"]]["epoch"].tolist() == [1, 2, 3]


def test_tune_and_serial_train_the_same_weights(traced, tmp_path, store):
    launch_json(write_study(tmp_path, store, **SECTIONS), "train.epochs=3", "resources.cpu=1")
    assert len(weights(tmp_path / "out")) == 6
    assert weights(tmp_path / "out") == weights(traced[0] / "out")


def test_a_search_through_tune_stops_candidates_and_tests_only_its_winner(tmp_path, store):
    ranges = {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}
    study = write_study(tmp_path, store, experiments={"tuned": {"search": {"ranges": ranges, "samples": 6}}})
    command = [
        *ISOLATED,
        *LAUNCH,
        study,
        "train.epochs=4",
        "train.batch_size=16",
        "model.name=p_lstm",
        "train.optimizer=adamw",
        "data.stream=joint",
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)["results"]
    [ledger] = (json.loads(path.read_text()) for path in tmp_path.glob("out/searches/*/search.json"))
    assert result["searched"] in ledger["candidates"]
    assert {loss["status"] for loss in ledger["losses"].values()} == {"stopped"}
    assert [path.name for path in tmp_path.glob("out/trials/*")] == [result["trial"]]
    assert list(tmp_path.glob("out/searches/*/unfinished/*")) == []


def test_a_full_gpu_fails_no_trial_and_is_not_offered_to_each_in_turn(tmp_path, store):
    """The GPU fills up after the launch has started. Ray schedules two pretended GPUs, and trials use the CPU."""
    (tmp_path / "picky.py").write_text(OWN_NETWORK + FIRST_GPU_IS_FULL)
    refusals = tmp_path / "refusals"
    experiments = {"seeds": {"grid": {"train.seed": [0, 1, 2, 3, 4]}}}
    study = write_study(tmp_path, store, experiments=experiments, resources={"cpu": 1, "gpu": 1})
    overrides = ["model.name=picky:Picky", f"model.options.log={refusals}"]
    command = [*ISOLATED, sys.executable, "-c", LAUNCH_ON_TWO_GPUS, study, *overrides, "--json"]
    environment = os.environ | {"HARNESS_FAKE_GPUS": "1"}
    environment.pop("CUDA_VISIBLE_DEVICES", None)

    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["trained"] == 5
    assert "GPU 0 is full." in done.stderr
    assert 1 <= len(refusals.read_text().splitlines()) <= 2


@contextlib.contextmanager
def training(study, *arguments):
    """A launch that has trained an epoch more than its output had."""

    def latest():
        return max((path.name for path in study.parent.glob("out/unfinished/*/epoch*.pt")), default="")

    before, command = latest(), [*ISOLATED, "env", "--default-signal=INT", *LAUNCH, study, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        try:
            until(lambda: latest() > before or driver.poll() is not None, seconds=300)
            assert driver.poll() is None, driver.stderr.read()
            yield driver
        finally:
            driver.kill()


def survivors(processes):
    alive = psutil.wait_procs(processes, timeout=20)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_stops_everything_and_the_next_launch_may_start(tmp_path, store, number):
    study = write_study(tmp_path, store)
    with training(study, "train.epochs=100000") as driver:
        assert "Another process" in launch(study).stderr
        assert until(lambda: status(study)["trials"][0]["seconds_left"]) > 0
        children = psutil.Process(driver.pid).children(recursive=True)
        assert {child.nice() for child in children} == {os.nice(0)}
        # Ray's two idle agents first try, for a long while, to report their parent's death.
        if number == signal.SIGKILL:
            children = [child for child in children if not child.name().endswith("Agent")]
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)  # a terminal signals the whole group
        driver.wait(60)
        assert survivors(children) == []
        stderr = driver.stderr.read()
    if number != signal.SIGKILL:
        assert driver.returncode == 130
        assert "Run the same command again" in stderr
        assert "Traceback" not in stderr
    assert (status(study)["state"], status(study)["trials"][0]["state"]) == ("stopped", "interrupted")
    assert launch_json(study)["trained"] == 1
