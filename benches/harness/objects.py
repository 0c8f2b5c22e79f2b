"""The Kubernetes objects of an app. All are in `default` unless told otherwise."""

from pathlib import Path
from typing import Any

from .lab import Address

Object = dict[str, Any]


def app_name(number: int) -> str:
    return f"app-{number:06}"


def host_of(name: str) -> str:
    return f"{name}.example.test"


def collection(item: Object) -> str:
    """The path that the object is created at."""
    version = item["apiVersion"]
    root = "apis" if "/" in version else "api"
    return f"/{root}/{version}/namespaces/{item['metadata']['namespace']}/{item['kind'].lower()}s"


def _object(version: str, kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, **fields}


def route(name: str, service_name: str | None = None, host: str | None = None) -> Object:
    spec = {
        "rules": [{"hosts": [host or host_of(name)]}],
        "target": {"service": service_name or name, "port": 80},
        "scalingMetric": {"concurrency": {"targetValue": 100}},
    }
    return _object("http.keda.sh/v1beta1", "InterceptorRoute", name, spec=spec)


def http_scaled_object(name: str) -> Object:
    spec = {"hosts": [host_of(name)], "scaleTargetRef": {"name": name, "service": name, "port": 80}}
    return _object("http.keda.sh/v1alpha1", "HTTPScaledObject", name, spec=spec)


def service(name: str, app_protocol: str = "http") -> Object:
    return _object("v1", "Service", name, spec={"ports": [{"name": "http", "port": 80, "appProtocol": app_protocol}]})


def adopted_service(name: str, port: int) -> Object:
    """Its one port is carried as raw TCP."""
    ports = [{"name": "http", "port": port, "appProtocol": "tcp"}]
    return _object(
        "v1", "Service", name, spec={"selector": {"app": name, "wakegate.dev/proxy": "true"}, "ports": ports}
    )


def export(name: str, identity: str) -> Object:
    spec = {"targetRefs": [{"kind": "Service", "name": name}], "export": {"to": [identity]}}
    return _object("wakegate.dev/v1alpha1", "RoutePolicy", name, spec=spec)


def peer_secret(certificates: Path) -> Object:
    files = {file: (certificates / file).read_text() for file in ("tls.crt", "tls.key", "ca.crt")}
    return _object("v1", "Secret", "peer", stringData=files)


def remote_service(name: str, peer: Address, server_name: str) -> Object:
    spec = {
        "peer": {"address": f"{peer[0]}:{peer[1]}", "secretName": "peer", "serverName": server_name},
        "service": {"namespace": "default", "name": name},
    }
    return _object("wakegate.dev/v1alpha1", "RemoteService", name, spec=spec)


def port_record(port: int, service_name: str, service_port: int) -> Object:
    """What the operator would write, in the ConfigMap `ports`."""
    return _object("v1", "ConfigMap", "ports", data={str(port): f"default/{service_name}:{service_port}"})


def endpoints(name: str, *pods: Address, namespace: str = "default") -> Object:
    """The EndpointSlice of a Service. Without pods, the app is asleep."""
    item = _object(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        name,
        addressType="IPv4",
        ports=[{"name": "http", "port": pods[0][1] if pods else 8080}],
        endpoints=[{"addresses": [ip], "conditions": {"ready": True}} for ip, _ in pods],
    )
    item["metadata"] |= {"namespace": namespace, "labels": {"kubernetes.io/service-name": name}}
    return item


def app(number: int, *pods: Address) -> list[Object]:
    name = app_name(number)
    return [service(name), endpoints(name, *pods), route(name)]
