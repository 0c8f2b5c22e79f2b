"""What a burst costs in memory, and whether that comes back."""

import json
import resource
import time
from contextlib import ExitStack

from harness import load, objects, peers, wakegate
from harness.figures import Figure, Result
from harness.lab import Lab
from harness.load import HOST
from harness.replay import Replay
from harness.system import OPEN_FILES, Failure, wait_for
from harness.wakegate import ADMIN_PORT, Server
from harness.wire import Client, request
from harness.work import DOWNLOAD, SMALL, SMALL_BODY, UPLOAD

_SETTLE_SECONDS = 15


def held(lab: Lab) -> Result:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < OPEN_FILES:
        raise Failure(f"this row needs a hard limit of {OPEN_FILES} open files")
    count, name, pod = lab.size(10_000), objects.app_name(0), peers.backend(lab)
    cluster = Replay(lab, objects.app(0))
    server = wakegate.interceptor(lab, cluster.kubeconfig)
    before = server.process.memory()

    def in_flight() -> int:
        queue = json.loads(wakegate.get((server.ip, ADMIN_PORT), "/queue")[1])
        return int(queue[f"default/{name}"]["Concurrency"])

    with ExitStack() as connections:
        clients = []
        for _ in range(count):
            clients.append(connections.enter_context(Client(server.plain)))
            clients[-1].socket.sendall(request(HOST))
        wait_for(f"{count} requests to be held", lambda: in_flight() == count, patience=30)
        each = (server.process.memory() - before) * 1024 / count
        woke = cluster.change(objects.endpoints(name, pod))
        answered = sum(client.reply() == (200, SMALL_BODY) for client in clients)
        seconds = (time.time_ns() - woke) / 1e9
    if answered != count:
        raise Failure(f"only {answered} of {count} held requests got the backend's reply")
    label = f"{count:,} held requests"
    result = _settle(label, server, before)
    result.figures[:0] = [
        Figure(f"{label}: memory for each", each, "KiB"),
        Figure(f"{label}: answered after the wake", answered, ""),
    ]
    result.details.append(f"the last reply was read {seconds:.2f} s after the wake")
    return result


def traffic(lab: Lab) -> Result:
    cluster = Replay(lab, objects.app(0, peers.backend(lab)))
    server = wakegate.interceptor(lab, cluster.kubeconfig)
    # The code that serves a request is paged in once, and is no part of the burst.
    load.wrk(server, SMALL, connections=1)
    before = server.process.memory()
    load.wrk(server, SMALL, connections=lab.size(2000))
    load.wrk(server, DOWNLOAD)
    load.wrk(server, UPLOAD)
    return _settle("A burst of connections and large bodies", server, before)


def _settle(label: str, server: Server, before: float) -> Result:
    peak = server.process.peak_memory()
    if peak <= before:
        raise Failure("the burst was too small to take any memory")
    time.sleep(_SETTLE_SECONDS)
    after = server.process.memory()
    figure = Figure(f"{label}: growth still kept afterwards", 100 * (after - before) / (peak - before), "%")
    detail = f"{before:.1f} MiB before, {peak:.1f} MiB at the peak, {after:.1f} MiB after {_SETTLE_SECONDS} s"
    return Result([figure], [detail])
