"""Kubernetes' real workload controllers, and a stand-in for the scheduler and the kubelet.

The stand-in runs no container. It binds each pod, gives it an address, opens the pod's port a second later, and
probes that port on the pod's own period.
"""

import http.client
import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .apiserver import ApiServer
from .lab import Lab, is_listening, new_ip
from .objects import Object
from .system import Failure, tool

POD_PORT = 8080
START_SECONDS = 1.0

_NODE = "node"
_PODS = "/api/v1/namespaces/default/pods"
_CONTROLLERS = ("deployment", "replicaset", "endpointslice", "serviceaccount")
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


def in_background(work: Callable[[], None]) -> None:
    """The work ends quietly when its sockets close at the end of the row."""

    def run() -> None:
        with suppress(OSError, http.client.HTTPException):
            work()

    threading.Thread(target=run, daemon=True).start()


def call(api: ApiServer, method: str, path: str, body: Object) -> None:
    content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    with api.session() as session:
        session.send(method, path, json.dumps(body).encode(), content_type)
        session.reply()


def watch(api: ApiServer, collection: str, on_event: Callable[[str, Object], None]) -> None:
    def follow() -> None:
        with api.session() as session:
            session.send("GET", f"{collection}?watch=true&resourceVersion=0")
            session.connection.sock.settimeout(None)
            for line in session.connection.getresponse():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Failure(f"the watch of {collection} failed: {line!r}")
                on_event(event["type"], event["object"])

    in_background(follow)


class Kubelet:
    def __init__(self, lab: Lab, api: ApiServer) -> None:
        self._lab, self._api = lab, api
        #: When each app's port opened, on the clock of `time.time_ns`.
        self.opened: dict[str, int] = {}
        call(api, "POST", "/api/v1/nodes", {"apiVersion": "v1", "kind": "Node", "metadata": {"name": _NODE}})
        controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
        options = f"--kubeconfig={api.kubeconfig} --leader-elect=false --secure-port=0 --controllers={controllers}"
        lab.start([tool("kube-controller-manager"), *options.split()], lab.cores.usable)
        watch(api, _PODS, self._on_pod)

    def _on_pod(self, change: str, pod: Object) -> None:
        if change == "ADDED":
            ip = new_ip()
            in_background(lambda: self._run(pod, ip))

    def _run(self, pod: Object, ip: str) -> None:
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": _NODE}}
        call(self._api, "POST", f"{_PODS}/{name}/binding", binding)
        state = {"running": {"startedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}}

        def report(is_ready: bool) -> None:
            running = {"name": container["name"], "ready": is_ready, "started": True, "state": state}
            status = {
                "phase": "Running",
                "podIP": ip,
                "podIPs": [{"ip": ip}],
                "conditions": [{"type": "Ready", "status": str(is_ready)}],
                "containerStatuses": [running],
            }
            call(self._api, "PATCH", f"{_PODS}/{name}/status", {"status": status})

        in_background(lambda: self._serve(pod["metadata"]["labels"]["app"], ip))
        report(False)
        while not is_listening((ip, POD_PORT)):
            time.sleep(container["readinessProbe"]["periodSeconds"])
        report(True)

    def _serve(self, app: str, ip: str) -> None:
        time.sleep(START_SECONDS)
        self.opened[app] = time.time_ns()
        server = self._lab.enter_context(socket.create_server((ip, POD_PORT)))
        while True:
            with suppress(TimeoutError, ConnectionError), server.accept()[0] as connection:
                if connection.recv(1 << 16):
                    connection.sendall(_REPLY)
