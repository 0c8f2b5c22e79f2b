"""Outside programs, the machine's cores, and the network namespace that everything runs in."""

import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
OPEN_FILES = 20_000

_INSIDE = "WAKEGATE_BENCH_NAMESPACE"
_PACKAGES = {
    "etcd": "it with `.ci/install test`",
    "h2load": "nghttp2-client, from Debian",
    "haproxy": "haproxy, from Debian",
    "ip": "iproute2, from Debian",
    "kube-apiserver": "it with `.ci/install test`",
    "kube-controller-manager": "it with `.ci/install test`",
    "nghttp": "nghttp2-client, from Debian",
    "nghttpd": "nghttp2-server, from Debian",
    "nginx": "nginx, from conda-forge",
    "openssl": "openssl, from Debian",
    "taskset": "util-linux, from Debian",
    "unshare": "util-linux, from Debian",
    "wrk": "wrk, from Debian",
}


class Failure(Exception):
    """A measurement that cannot be made, or must not be trusted."""


def tool(name: str) -> str:
    folders = [
        os.environ.get("KUBEBUILDER_ASSETS"),
        str(TARGET / "tools/conda/bin"),
        os.environ.get("PATH"),
        "/usr/sbin",
        "/sbin",
    ]
    path = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if path is None:
        raise Failure(f"{name} is not on PATH: install {_PACKAGES[name]}")
    return path


def output(*command: str | Path, timeout: float = 120) -> str:
    """Runs a program that must succeed, and gives all that it printed."""
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} did not end within {timeout:.0f} s") from None
    text = done.stdout.decode(errors="replace")
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} ended with status {done.returncode}:\n{text[-2000:]}")
    return text


def wait_for(what: str, condition: Callable[[], bool], patience: float = 120, pause: float = 0.02) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {patience:.0f} s for {what}")
        time.sleep(pause)


@dataclass(frozen=True)
class Cores:
    """Where things run. The harness, the load and the backend share `load`."""

    subject: int
    load: int
    #: For a subject with two workers. On a machine with two cores, this includes `load`.
    pair: tuple[int, int]
    usable: list[int]

    @staticmethod
    def choose() -> "Cores":
        usable = sorted(os.sched_getaffinity(0))
        if len(usable) < 2:
            raise Failure("the benchmarks need two cores")
        return Cores(subject=usable[-1], load=usable[0], pair=(usable[-2], usable[-1]), usable=usable)


def is_isolated() -> bool:
    return _INSIDE in os.environ


def run_again_isolated(arguments: list[str]) -> None:
    """Replaces this process with one in a new network namespace, which nothing can leave."""
    unshare = [tool("unshare"), "--map-root-user", "--net"]
    try:
        output(*unshare, "true")
    except Failure as failure:
        raise Failure(f"the benchmarks need user namespaces: {failure}") from None
    os.execve(unshare[0], [*unshare, sys.executable, sys.argv[0], *arguments], os.environ | {_INSIDE: "1"})


def set_up_namespace() -> None:
    """Makes every pod address, 10.244.0.0/16, local."""
    if output(tool("ip"), "-oneline", "address").strip():
        raise Failure(f"{_INSIDE} is set, but this is not a new network namespace")
    output(tool("ip"), "link", "set", "lo", "up")
    output(tool("ip"), "address", "add", "10.244.0.1/16", "dev", "lo")
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("10000 65000")
    files = min(OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    socket.setdefaulttimeout(60)
