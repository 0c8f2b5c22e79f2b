"""Starts wakegate's roles with their default settings, apart from addresses."""

import http.client
import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from .lab import Address, Lab, new_ip
from .process import Process
from .system import wait_for

PLAIN_PORT, TLS_PORT, ADMIN_PORT, METRICS_PORT, PEER_PORT = 8080, 8443, 9090, 2223, 15443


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
    """The sum of a metric's series, or NaN while it has none."""
    lines = get((server.ip, METRICS_PORT), "/metrics")[1].decode().splitlines()
    values = [float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
    return sum(values) if values else math.nan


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


def scaler(lab: Lab, kubeconfig: Path, namespace: str, admin_service: str) -> Server:
    ip = new_ip()
    environment = {
        "KUBECONFIG": str(kubeconfig),
        "WAKEGATE_BIND_ADDRESS": ip,
        "KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE": namespace,
        "KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE": admin_service,
    }
    process = lab.start([lab.settings.binary, "scaler"], [lab.cores.subject], (ip, METRICS_PORT), environment)
    wait_for("the scaler to be ready", lambda: get((ip, METRICS_PORT), "/readyz")[0] == 200)
    return Server(process, ip)


def operator(lab: Lab, kubeconfig: Path) -> Server:
    ip = new_ip()
    environment = {
        "KUBECONFIG": str(kubeconfig),
        "KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE": "scaler",
        "KEDA_HTTP_OPERATOR_NAMESPACE": "default",
    }
    flags = [f"--metrics-bind-address={ip}:{METRICS_PORT}", "--health-probe-bind-address=0"]
    command: list[str | Path] = [lab.settings.binary, "operator", *flags]
    return Server(lab.start(command, [lab.cores.subject], (ip, METRICS_PORT), environment), ip)


def tls_settings(lab: Lab) -> dict[str, str]:
    certificate, key = lab.certificate()
    return {
        "KEDA_HTTP_PROXY_TLS_ENABLED": "true",
        "KEDA_HTTP_PROXY_TLS_CERT_PATH": str(certificate),
        "KEDA_HTTP_PROXY_TLS_KEY_PATH": str(key),
        "WAKEGATE_TLS_TO_BACKENDS": "false",
    }
