"""Several machines on one: each host has its own network, processes, name and disk.

The hosts share a bridge that leads nowhere else. On each, /srv/disk is private and /srv/shared is common to all.
"""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.cluster.kernel_cache import share_kernels
from tests.helpers import until

DISK, SHARED = Path("/srv/disk"), Path("/srv/shared")
HEAD, STORAGE = "10.77.0.1", "10.77.0.9"
ADDRESS, BUCKET = f"{HEAD}:6379", "s3://lab"
PROGRAMS = ("unshare", "nsenter", "ip", "weed")
WEED = Path(sys.prefix, "seaweedfs", "bin")  # where `.ci/run` installs it
PATH = os.pathsep.join([str(Path(sys.executable).parent), str(WEED), os.environ["PATH"]])
# The first process of a host. It collects orphans, and ends, with the whole host, when its input closes.
INIT = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
S3 = {
    "AWS_ENDPOINT_URL": f"http://{STORAGE}:8333",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "lab",
    "AWS_SECRET_ACCESS_KEY": "lab-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def available():
    probe = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    return all(shutil.which(name, path=PATH) for name in PROGRAMS) and subprocess.run(probe).returncode == 0


def _hold(prefix, options, script):
    """New namespaces, and the process that keeps them."""
    command = [*prefix, "unshare", *options, "sh", "-ec", f'{script}; exec "$0" -Sc "$1"', sys.executable, INIT]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH})
    assert process.stdout.readline(), "the namespaces could not be made"
    return process


def _environment():
    """Return the variables of every command on a host."""
    return S3 | {
        "PATH": PATH,
        "HOME": str(DISK),
        "TMPDIR": str(DISK),
        "COLUMNS": "200",
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HARNESS_KERNELS": os.environ.get("HARNESS_KERNELS", "1"),  # the hosts' weights are compared with ours
        "RAY_worker_niceness": "0",  # or the other tests would starve the trials
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
    }


class Command:
    """A command that runs on a host."""

    def __init__(self, arguments, environment, log):
        self.log = log
        with log.with_suffix(".out").open("w") as out, log.open("w") as err:
            self.process = subprocess.Popen(arguments, env=environment, stdout=out, stderr=err)

    @property
    def stdout(self):
        return self.log.with_suffix(".out").read_text()

    @property
    def stderr(self):
        return self.log.read_text()

    @property
    def running(self):
        return self.process.poll() is None

    def wait(self, code=0, seconds=300):
        ended = self.process.wait(seconds)
        assert code is None or ended == code, f"exit code {ended}\n{self.stderr}"
        return self

    def json(self):
        return json.loads(self.wait().stdout)

    def send(self, number=signal.SIGKILL):
        """To the command itself, which is the child of nsenter."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                child.send_signal(number)


class Host:
    def __init__(self, lab, name, address):
        self.lab, self.name, self.address, self.disk = lab, name, address, lab.folder / name
        self._status_shell = None
        (self.disk / ".ray").mkdir(parents=True, exist_ok=True)
        (self.disk / ".ray/auth_token").write_text(lab.token)
        (self.disk / ".ray/auth_token").chmod(0o600)
        (self.disk / "ray_bootstrap_config.yaml").touch()  # without it, Ray asks the cloud metadata addresses
        share_kernels(self.disk)
        self._holder = _hold(
            lab.inside,
            ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"],
            f"echo {name} > /proc/sys/kernel/hostname; mount -t tmpfs none /srv; mount -t tmpfs none /dev/shm; "
            f"mkdir {DISK} {SHARED}; mount --bind '{self.disk}' {DISK}; mount --bind '{lab.shared}' {SHARED}; "
            f"echo '127.0.0.1 localhost\n{address} {name}' > /srv/hosts; mount --bind /srv/hosts /etc/hosts",
        )
        [self._init] = psutil.Process(self._holder.pid).children()
        self._cable = f"cable{next(lab.counter)}"
        lab.shell(f"ip link add {self._cable} master bridge0 up type veth peer eth0 netns {self._init.pid}")
        network = f"ip addr add {address}/24 dev eth0; ip link set eth0 up; ip route add default dev eth0"
        self.run("sh", "-ec", f"ip link set lo up; {network}").wait()

    def run(self, *arguments, **variables):
        log = self.lab.folder / f"{self.name}-{next(self.lab.counter)}.log"
        return Command(self._entering(arguments), _environment() | variables, log)

    def status_json(self, output):
        """Return what `harness status OUTPUT --json` prints on this host."""
        if self._status_shell is None:
            command = self._entering([sys.executable, "-m", "tests.cluster.status_shell"])
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._status_shell = subprocess.Popen(command, env=_environment(), text=True, **pipes)
        print(output, file=self._status_shell.stdin, flush=True)
        return json.loads(self._status_shell.stdout.readline())

    def _entering(self, arguments):
        enter = ["nsenter", f"--target={self._init.pid}", "--user", "--net", "--mount", "--uts", "--pid"]
        return [*enter, "--preserve-credentials", f"--wdns={DISK}", *map(str, arguments)]

    def python(self, *arguments, **variables):
        return self.run(sys.executable, *arguments, **variables)

    def launch(self, *arguments, **variables):
        return self.python("-m", "harness.launch", *arguments, **variables)

    def ray_start(self, *options, **variables):
        common = [f"--node-ip-address={self.address}", f"--object-store-memory={80 * 2**20}", "--disable-usage-stats"]
        common.append("--include-log-monitor=false")  # it polls, and no launch shows the workers' logs
        return self.run("ray", "start", *common, *options, **variables)

    def processes(self):
        own = Path(f"/proc/{self._init.pid}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                inside = Path(f"/proc/{process.pid}/ns/pid").readlink() == own
                if inside and process != self._init and process.status() != psutil.STATUS_ZOMBIE:
                    process.title = " ".join(process.cmdline())
                    found.append(process)
        return found

    def trials(self):
        """The processes that are training. Each drops out for a moment while Tune takes an epoch's result."""
        return [process for process in self.processes() if process.title.startswith("ray::ImplicitFunc.train")]

    def plug(self, connected):
        self.lab.shell(f"ip link set {self._cable} {'up' if connected else 'down'}")

    def kill(self):
        """Every process at once, as when a spot instance is taken away."""
        with self._holder, contextlib.suppress(psutil.NoSuchProcess):
            self._holder.kill()
            self._init.kill()
        until(lambda: not self._init.is_running() or self._init.status() == psutil.STATUS_ZOMBIE)
        if self._status_shell is not None:
            self._status_shell.communicate()
            self._status_shell = None


def _weed(host, command, *options):
    """Start a SeaweedFS process with a /tmp of its own, since its sockets there have fixed names."""
    script = 'cd "$(dirname "$(which weed)")"; mount -t tmpfs none /tmp; exec ./weed "$@"'
    host.run("unshare", "--mount", "sh", "-ec", script, "--", command, f"-ip={STORAGE}", *options)


class Lab:
    def __init__(self, folder):
        self.folder, self.shared = folder, folder / "shared"
        self.shared.mkdir(parents=True)
        self.token, self.counter, self.hosts = secrets.token_hex(), itertools.count(), []
        self._holder = _hold([], ["--map-root-user", "--net"], "ip link add bridge0 up type bridge")
        self.inside = ["nsenter", f"--target={self._holder.pid}", "--user", "--net", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.kill()
        self._holder.communicate()

    def shell(self, line):
        subprocess.run([*self.inside, "sh", "-ec", line], check=True, env={"PATH": PATH})

    def host(self, name, address=None):
        self.hosts.append(Host(self, name, address or f"10.77.0.{10 + len(self.hosts)}"))
        return self.hosts[-1]

    def storage(self):
        """SeaweedFS, with the bucket made."""
        host = self.host("storage", STORAGE)
        keys = {"accessKey": S3["AWS_ACCESS_KEY_ID"], "secretKey": S3["AWS_SECRET_ACCESS_KEY"]}
        user = {"name": "lab", "credentials": [keys], "actions": ["Admin"]}
        (host.disk / "s3.json").write_text(json.dumps({"identities": [user]}))
        master = ["-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
        _weed(host, "server", f"-dir={DISK}", "-volume.max=64", *master)
        # The filer runs apart, so that it can be given the master's full address. `weed server -s3` leaves the gRPC
        # port out, so its filer is redirected and connects twice. If the second connection overtakes the first,
        # SeaweedFS 4.18 sends empty messages over it for ever, which takes a whole core.
        s3 = ["-s3", f"-s3.config={DISK}/s3.json"]
        _weed(host, "filer", f"-master={STORAGE}:9333.19333", f"-defaultStoreDir={DISK}", *s3)
        uri = f"{BUCKET}?allow_bucket_creation=true"
        make = f"from pyarrow.fs import FileSystem; fs, bucket = FileSystem.from_uri('{uri}'); fs.create_dir(bucket)"
        until(lambda: host.python("-c", make).wait(None).process.returncode == 0, pause=0.5)
        return host

    def head(self, *options, **variables):
        host = self.host("head", HEAD)
        host.ray_start("--head", "--port=6379", "--num-cpus=0", *options, **variables).wait()
        return host

    def worker(self, name, cpus=2, gpus=0, **variables):
        host = self.host(name)
        host.ray_start(f"--address={ADDRESS}", f"--num-cpus={cpus}", f"--num-gpus={gpus}", **variables).wait()
        return host
