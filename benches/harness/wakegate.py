"""Starts wakegate's roles with their default settings, apart from addresses."""

import http.client
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import objects
from .lab import PEER_NAME, Address, Lab, new_ip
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


def hop(
    lab: Lab, services: Sequence[tuple[str, Sequence[Address]]], settings: Mapping[str, str] | None = None
) -> tuple[Server, Server]:
    """An importer and its exporter, for Services with these protocols and pods. Their ports count up from `PLAIN_PORT`.

    Both read manifests, so that the importer listens on each Service's own port and needs no operator.
    """
    near, far, files = new_ip(), new_ip(), lab.peer_certificates()
    exported, imported = [], [objects.peer_secret(files)]
    for number, (protocol, pods) in enumerate(services):
        name = objects.app_name(number)
        service = objects.service(name, protocol)
        service["spec"]["ports"][0]["port"] = PLAIN_PORT + number
        selecting = {**service, "spec": {**service["spec"], "selector": {"app": name}}}
        exported += [selecting, objects.endpoints(name, *pods), objects.export(name, PEER_NAME)]
        imported += [service, objects.remote_service(name, (far, PEER_PORT), PEER_NAME)]

    def start(address: Address, items: list[objects.Object], own: Mapping[str, str]) -> Server:
        ip = address[0]
        manifests = lab.write(f"{ip}.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        environment = {"WAKEGATE_MANIFESTS": str(manifests), "WAKEGATE_BIND_ADDRESS": ip, "KEDA_HTTP_PROXY_PORT": "0"}
        command: list[str | Path] = [lab.settings.binary, "interceptor"]
        return Server(lab.start(command, [lab.cores.subject], address, {**environment, **own, **(settings or {})}), ip)

    peer_port = {"WAKEGATE_PEER_PORT": str(PEER_PORT), "WAKEGATE_PEER_TLS_DIR": str(files)}
    exporter = start((far, PEER_PORT), exported, peer_port)
    importer = start((near, PLAIN_PORT), imported, {"WAKEGATE_REMOTE_SERVICES": "true"})
    wait_for("the link", lambda: metric(importer, "wakegate_remote_service_up") == len(services))
    return importer, exporter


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
