"""One hop between two clusters, side by side with two HAProxies that are joined by mutual TLS.

Both ends of a hop share the proxy's core, and their CPU time is added up.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from harness import load, peers, wakegate
from harness.figures import Result, interleave, median_of, ratios
from harness.lab import Lab
from harness.load import Slice
from harness.system import Failure
from harness.wakegate import Server
from harness.work import DOWNLOAD, NEW_CONNECTIONS, SMALL, Work

from .throughput import describe, efficiency

#: HAProxy makes a costly handshake for each connection. Long slices on few connections keep that to a small share.
CONNECTIONS, SECONDS, ROUNDS = 16, 5, 5

#: The importing end, which the load is sent to, and the exporting end.
Hop = tuple[Server, Server]


def http(lab: Lab) -> Result:
    return _compare(lab, "One hop, HTTP, small reply", SMALL, "http")


def round_trips(lab: Lab) -> Result:
    return _compare(lab, "One hop, raw TCP, small round trips", SMALL, "tcp")


def bulk(lab: Lab) -> Result:
    return _compare(lab, "One hop, raw TCP, 1 MiB replies", DOWNLOAD, "tcp")


def connect(lab: Lab) -> Result:
    return _compare(lab, "One hop, raw TCP, a new connection per request", NEW_CONNECTIONS, "tcp")


def _compare(lab: Lab, label: str, work: Work, mode: str) -> Result:
    pod = peers.backend(lab)
    hops = {"wakegate": wakegate.hop(lab, [(mode, [pod])]), "HAProxy": peers.haproxy_hop(lab, mode, pod)}
    for name, (near, _) in hops.items():
        seen = wakegate.get(near.plain, "/headers", "untouched")[1].split()
        # Over HTTP, each end adds its caller to X-Forwarded-For.
        if seen[:1] != [b"untouched"] or (len(seen) > 1) != (mode == "http"):
            raise Failure(f"{name} does not carry the request in {mode} mode: the backend saw {seen!r}")
    turns: dict[str, Callable[[], Slice]] = {name: partial(_slice, hop, work) for name, hop in hops.items()}
    slices = interleave(lab.rounds(ROUNDS), turns)
    figure = median_of(label, ratios(*map(efficiency, slices.values())), "x", "HAProxy")
    return Result([figure], [describe(f"two of {name}", near, slices[name]) for name, (near, _) in hops.items()])


def _slice(hop: Hop, work: Work) -> Slice:
    near, far = hop
    before = far.process.cpu_seconds()
    measured = load.wrk(near, work, connections=CONNECTIONS, seconds=SECONDS)
    return replace(measured, cpu_seconds=measured.cpu_seconds + far.process.cpu_seconds() - before)
