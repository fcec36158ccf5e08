"""A private Ray instance that neither listens nor speaks beyond this machine.

Left alone, Ray listens on the LAN and asks the cloud metadata addresses where it is, even with usage
statistics off. Ray reads some of the settings below as it is imported, so import it only inside `local_ray`.
"""

import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from harness.files import temporary_folder
from harness.study.resources import Machine
from harness.terminal import say

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only, on every system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process on the machine all but stops the trials
}
TRIAL_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # so that a relative path in the environment means what it did at the launch
    "MALLOC_ARENA_MAX": "1",  # trials run off the main thread, where `keep_freed_memory` would not reach
}
OBJECT_STORE_BYTES = 80 * 2**20  # near Ray's minimum; data reaches trials by memory map, not through it
LONGEST_TEMP_FOLDER = 25  # Ray's sockets lie below it, and a socket's path has about 100 characters at most


@contextmanager
def local_ray(machine: Machine, dashboard: bool = False) -> Iterator[None]:
    short = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER else "/tmp"
    with temporary_folder("ray-", short) as home, environment(ENVIRONMENT | TRIAL_ENVIRONMENT):
        # Ray skips the metadata query only if it finds this file in HOME.
        (home / "ray_bootstrap_config.yaml").touch()
        token = home / ".ray" / "auth_token"  # Ray would make one too, and announce it
        token.parent.mkdir(mode=0o700)
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex())
        with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), keeping_sigterm():
            import ray

            started = ray.init(
                address="local",
                num_cpus=machine.cores,
                num_gpus=machine.gpus,
                include_dashboard=dashboard,
                dashboard_host="127.0.0.1",
                object_store_memory=OBJECT_STORE_BYTES,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                _temp_dir=str(home),
            )
        try:
            if dashboard:
                say(f"Ray's dashboard is at http://{started.dashboard_url} and asks for the token in {token}")
            yield
        finally:
            ray.shutdown()


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """`ray.init` would have it end the process without a word."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
