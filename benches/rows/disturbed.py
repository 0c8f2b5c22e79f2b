"""Tail latency while the routes change and the metrics are scraped."""

import itertools
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event

from harness import load, objects, peers, wakegate
from harness.figures import Result, interleave, median_of, ratios
from harness.lab import Address, Lab
from harness.load import Slice
from harness.replay import Replay
from harness.system import Failure, wait_for
from harness.wakegate import METRICS_PORT, Server
from harness.wire import Client, visit
from harness.work import SMALL

from .throughput import OTHER_BUILD, ROUNDS, describe

_ROUTES = 1000
_CHANGES_A_SECOND = 100


def p99(lab: Lab) -> Result:
    pod = peers.backend(lab)
    nginx = peers.nginx(lab, SMALL, pod)
    top_rate = median(each.requests / each.seconds for each in (load.wrk(nginx, SMALL) for _ in range(3)))
    rate = top_rate / 2

    ours = _Disturbed(lab, pod, lab.settings.binary)
    servers, turns = {"wakegate": ours.server}, {"wakegate": partial(ours.slice, rate)}
    if lab.settings.against:
        other = _Disturbed(lab, pod, lab.settings.against)
        rival = OTHER_BUILD
        servers[rival], turns[rival] = other.server, partial(other.slice, rate)
    else:
        rival = "nginx"
        servers[rival], turns[rival] = nginx, partial(load.open_loop, nginx, rate)
    slices = interleave(lab.rounds(ROUNDS), turns)

    pairs = ratios(*([each.p99_ms for each in slices[name]] for name in ("wakegate", rival)))
    figure = replace(median_of("p99 at half load, with route changes and scrapes", pairs, "x", rival), is_latency=True)
    details = [describe(name, server, slices[name]) for name, server in servers.items()]
    return Result([figure], [f"offered: {rate:,.0f} requests a second", *details])


def _give_way() -> None:
    """The changes and scrapes run on the load's core. They must not delay the load, since nginx has none."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class _Disturbed:
    """An interceptor whose routes have all had a request, so that each has its series."""

    def __init__(self, lab: Lab, pod: Address, binary: Path) -> None:
        self._cluster = Replay(lab, (item for number in range(_ROUTES) for item in objects.app(number, pod)))
        self.server: Server = wakegate.interceptor(lab, self._cluster.kubeconfig, binary=binary)
        visit([self.server.plain], [objects.host_of(objects.app_name(number)) for number in range(_ROUTES)])
        self._changes: Iterator[int] = itertools.count()

    def slice(self, rate: float) -> Slice:
        done = Event()
        with ThreadPoolExecutor(2, initializer=_give_way) as threads:
            changing, scraping = threads.submit(self._change, done), threads.submit(self._scrape)
            try:
                measured = load.open_loop(self.server, rate)
            finally:
                done.set()
            scraping.result()
            newest_host = changing.result()
        with Client(self.server.plain) as client:
            wait_for("the last change to be live", lambda: client.status(newest_host) == 200, patience=5)
        return measured

    def _change(self, done: Event) -> str:
        due = time.monotonic()
        while True:
            change = next(self._changes)
            host = objects.host_of(f"moved-{change}")
            # The first route is the one under load.
            self._cluster.change(objects.route(objects.app_name(1 + change % (_ROUTES - 1)), host=host))
            due += 1 / _CHANGES_A_SECOND
            if done.wait(due - time.monotonic()):
                return host

    def _scrape(self) -> None:
        time.sleep(0.5)
        with Client((self.server.ip, METRICS_PORT)) as client:
            client.socket.sendall(b"GET /metrics HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n")
            # Unparsed, to take little from the load generator's core.
            if not client.socket.recv(1 << 16).startswith(b"HTTP/1.1 200"):
                raise Failure("a scrape failed")
            while client.socket.recv(1 << 16):
                pass
