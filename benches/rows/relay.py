"""Raw TCP through an adopted Service's port, side by side with HAProxy in TCP mode.

The bytes are wrk's HTTP, which neither relay reads.
"""

import json
from functools import partial

from harness import load, objects, peers, wakegate
from harness.figures import Result, interleave, median_of, ratios
from harness.lab import Address, Lab, new_ip
from harness.system import Failure
from harness.wakegate import PLAIN_PORT, Server
from harness.work import DOWNLOAD, SMALL, Work

from .throughput import ROUNDS, describe, efficiency


def round_trips(lab: Lab) -> Result:
    return _compare(lab, "Raw TCP, small round trips", SMALL)


def bulk(lab: Lab) -> Result:
    return _compare(lab, "Raw TCP, 1 MiB replies", DOWNLOAD)


def _compare(lab: Lab, label: str, work: Work) -> Result:
    pod = peers.backend(lab)
    servers = {"wakegate": _relay(lab, pod), "HAProxy": peers.haproxy_tcp(lab, work, pod)}
    for name, server in servers.items():
        if (seen := wakegate.get(server.plain, "/headers", "untouched")[1].strip()) != b"untouched":
            raise Failure(f"{name} does not relay the bytes as they are: the backend saw {seen!r}")
    slices = interleave(lab.rounds(ROUNDS), {name: partial(load.wrk, server, work) for name, server in servers.items()})
    figure = median_of(label, ratios(*map(efficiency, slices.values())), "x", "HAProxy")
    return Result([figure], [describe(name, server, slices[name]) for name, server in servers.items()])


def _relay(lab: Lab, pod: Address) -> Server:
    """It reads manifests, so that it listens on the Service's own port and needs no operator."""
    ip, items = new_ip(), [objects.adopted_service("db", PLAIN_PORT), objects.endpoints("db", pod)]
    manifests = lab.write("relay.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    settings = {"WAKEGATE_MANIFESTS": str(manifests), "WAKEGATE_BIND_ADDRESS": ip, "KEDA_HTTP_PROXY_PORT": "0"}
    return Server(lab.start([lab.settings.binary, "interceptor"], [lab.cores.subject], (ip, PLAIN_PORT), settings), ip)
