"""Starts wakegate's roles with their default settings, apart from addresses."""

import http.client
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from .lab import Address, Lab, new_ip
from .process import Process
from .system import Failure, wait_for

PLAIN_PORT, TLS_PORT, ADMIN_PORT, METRICS_PORT = 8080, 8443, 9090, 2223


@dataclass(frozen=True)
class Server:
    process: Process
    ip: str

    @property
    def plain(self) -> Address:
        return (self.ip, PLAIN_PORT)


def get(address: Address, path: str, host: str = "bench") -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection(*address)) as connection:
        connection.request("GET", path, headers={"Host": host})
        reply = connection.getresponse()
        return reply.status, reply.read()


def metric(server: Server, name: str) -> float:
    """The sum of a metric's series."""
    lines = get((server.ip, METRICS_PORT), "/metrics")[1].decode().splitlines()
    values = [float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
    if not values:
        raise Failure(f"there is no metric {name}")
    return sum(values)


def interceptor(
    lab: Lab,
    kubeconfig: Path,
    *,
    binary: Path | None = None,
    cores: Iterable[int] | None = None,
    settings: Mapping[str, str] | None = None,
) -> Server:
    """Returns once it is ready. It has as many workers as cores."""
    ip = new_ip()
    environment = {
        "KUBECONFIG": str(kubeconfig),
        "WAKEGATE_BIND_ADDRESS": ip,
        "KEDA_HTTP_DIRECT_POD_ROUTING": "true",
        **(settings or {}),
    }
    command: list[str | Path] = [binary or lab.settings.binary, "interceptor"]
    process = lab.start(command, cores or [lab.cores.subject], (ip, ADMIN_PORT), environment)
    wait_for("the interceptor to be ready", lambda: get((ip, ADMIN_PORT), "/readyz")[0] == 200, 600, pause=0.05)
    return Server(process, ip)


def tls_settings(lab: Lab) -> dict[str, str]:
    certificate, key = lab.certificate()
    return {
        "KEDA_HTTP_PROXY_TLS_ENABLED": "true",
        "KEDA_HTTP_PROXY_TLS_CERT_PATH": str(certificate),
        "KEDA_HTTP_PROXY_TLS_KEY_PATH": str(key),
        "WAKEGATE_TLS_TO_BACKENDS": "false",
    }
