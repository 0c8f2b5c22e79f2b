"""The interceptor against a real API server."""

import json
import select
import time
from statistics import median

from harness import objects, peers, wakegate
from harness.apiserver import ApiServer, Session
from harness.figures import Figure, Result, median_of, percentile
from harness.lab import Lab, pod_ip
from harness.peers import BACKEND_PORT
from harness.system import Failure
from harness.wire import Client, visit

_CHANGES = 100


def memory_and_changes(lab: Lab) -> Result:
    count = lab.size(10_000)
    peers.backend(lab)
    api = ApiServer(lab)
    apps = [objects.app(number, (pod_ip(number), BACKEND_PORT)) for number in range(count)]
    hosts = [objects.host_of(objects.app_name(number)) for number in range(count)]

    api.create(apps[0])
    server = wakegate.interceptor(lab, api.kubeconfig)
    visit([server.plain], hosts[:1])
    time.sleep(2)
    idle, idle_anonymous = server.process.memory(), server.process.memory("RssAnon")
    server.process.stop()

    api.create([item for app in apps[1:] for item in app])
    began = time.monotonic()
    server = wakegate.interceptor(lab, api.kubeconfig)
    start_up = time.monotonic() - began
    with api.session() as session, Client(server.plain) as client:
        changes = []
        for change in range(_CHANGES):
            number = change * 7919 % count
            hosts[number] = objects.host_of(f"moved-{change}")
            changes.append(_change_host(session, client, objects.app_name(number), hosts[number]))
            time.sleep(0.02)
    peak = server.process.peak_memory()
    visit([server.plain], hosts)
    if wakegate.metric(server, "wakegate_routes") != count:
        raise Failure(f"the interceptor does not have {count} routes")

    live, stored = zip(*changes, strict=True)
    figures = [
        Figure("Idle memory, watching a cluster", idle, "MiB"),
        Figure(f"{count:,} routes: peak memory", peak, "MiB"),
        Figure(f"{count:,} routes: the same after a request to each", server.process.peak_memory(), "MiB"),
        median_of(f"{count:,} routes: a change is live in", live, "ms"),
    ]
    details = [
        f"idle: {idle_anonymous:.1f} MiB is anonymous memory, and the rest is pages of the program and its libraries",
        f"{count:,} routes: ready {start_up:.1f} s after the start",
        f"a change: p99 {percentile(live, 99):.1f} ms; the API server answers the write after {median(stored):.1f} ms",
    ]
    return Result(figures, details)


def _change_host(session: Session, client: Client, name: str, host: str) -> tuple[float, float]:
    """Milliseconds from sending the write until the new host is served, and until the write is answered."""
    patch = json.dumps({"spec": {"rules": [{"hosts": [host]}]}}).encode()
    path = f"{objects.collection(objects.route(name))}/{name}"
    began = time.perf_counter()
    session.send("PATCH", path, patch, "application/merge-patch+json")
    live = stored = None
    while live is None or stored is None:
        if live is None and (status := client.status(host)) != 404:
            if status != 200:
                raise Failure(f"a changed route answered {status}")
            live = time.perf_counter() - began
        if select.select([session.connection.sock] if stored is None else [], [], [], 0.0002)[0]:
            stored = time.perf_counter() - began
            session.reply()
        if time.perf_counter() - began > 30:
            raise Failure("a change was not live within 30 s")
    return live * 1e3, stored * 1e3
