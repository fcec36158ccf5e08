"""A Ray cluster that exists already: joining it, what it offers, and whether its nodes can do the work."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from harness.errors import HarnessError
from harness.study.resources import Machine
from harness.tune.access import Access
from harness.tune.local import TRIAL_ENVIRONMENT, keeping_sigterm

LAUNCHER_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` leaves it on the head, with resources filled in
MOST_OFFERED = 1000  # nodes of one type that count
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"  # which the head's gRPC server expects
CHECK_SECONDS = 400  # longer than a node waits for a bucket


@contextmanager
def joined(address: str, modules: Sequence[Path] = ()) -> Iterator[None]:
    """`modules` are sent to the nodes."""
    _require_listening(address)
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):  # Ray would wait for one
        raise HarnessError(
            "This machine is not a node of a Ray cluster. Launch on one, join it with `ray start --address`, "
            "or use `ray job submit`."
        )
    runtime_env = {"env_vars": TRIAL_ENVIRONMENT} | ({"py_modules": list(map(str, modules))} if modules else {})
    try:
        with keeping_sigterm():
            ray.init(
                address,
                runtime_env=runtime_env,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
    except ray.exceptions.AuthenticationError:
        raise HarnessError(
            f"The cluster at {address} needs its token. Copy the head's ~/.ray/auth_token here."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise HarnessError(
            f"Cannot join the cluster at {address}: {str(error).strip().splitlines()[0]}\n"
            "Launch on one of its nodes, with the same versions of Ray and Python, or use `ray job submit`."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _require_listening(address: str) -> None:
    """Ray would try for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.hostname or not parts.port:
            raise ValueError
        with socket.create_connection((parts.hostname, parts.port), timeout=10) as head:
            head.sendall(HTTP2_GREETING)
            if head.recv(5) == b"HTTP/":  # the dashboard
                raise ValueError
    except ValueError:
        raise HarnessError(
            f"--address takes `auto` or the head's HOST:PORT, such as 10.0.0.5:6379, not {address}. "
            "From a machine outside the cluster, use `ray job submit`."
        ) from None
    except OSError as error:
        raise HarnessError(
            f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`."
        ) from None


def machines() -> list[Machine]:
    """The nodes that can take trials: those alive or, on an autoscaling cluster, all that it may start."""
    path = LAUNCHER_CONFIG.expanduser()
    config = YAML(typ="safe").load(path) if path.is_file() else None
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [machine for machine in map(_machine, offered(config) or alive) if machine.cores]


def offered(config: dict[str, Any] | None) -> list[dict[str, float]]:
    """The resources of each node that the launcher's config allows."""
    nodes = []
    for name, kind in (config or {}).get("available_node_types", {}).items():
        assert config is not None
        workers = min(kind.get("max_workers", MOST_OFFERED), config.get("max_workers", MOST_OFFERED))
        nodes += [kind.get("resources", {})] * (workers + (name == config["head_node_type"]))
    return nodes


def _machine(resources: dict[str, float]) -> Machine:
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), int(resources.get("memory", 2**50)))


def require_access(access: Access, needs_gpu: bool) -> None:
    """On every living node that could be given a trial."""
    check = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_refusal)
    asked = {
        node["NodeManagerHostname"]: check.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(access)
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and (node["Resources"].get("GPU") or not needs_gpu)
    }
    for name, answer in asked.items():
        try:
            if refusal := ray.get(answer, timeout=CHECK_SECONDS):
                raise HarnessError(refusal)
        except ray.exceptions.RayTaskError as error:
            raise HarnessError(
                f"The node {name} cannot run harness: {str(error).strip().splitlines()[-1]}\nInstall it on every node."
            ) from None
        except ray.exceptions.RayError:
            pass  # the node has just gone, and every trial makes the check again


def _refusal(access: Access) -> str:
    try:
        access.require()
    except HarnessError as error:
        return str(error)
    return ""
