"""What the interceptor does with a watch event: how soon, and at what cost as the routes grow."""

import itertools
import socket
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from harness import objects, peers, wakegate
from harness.figures import Figure, Result, interleave, median_of, percentile, ratios
from harness.lab import Lab, pod_ip
from harness.peers import BACKEND_PORT
from harness.replay import Replay
from harness.system import Failure, wait_for
from harness.wire import Client, milliseconds, receive_stamped, request, stamp_arrivals

_EVENTS = 100
_ROUNDS = 21


def wake(lab: Lab) -> Result:
    """Each sample is another app with another pod address, so it includes a new connection."""
    count = lab.size(200)
    pods = lab.enter_context(socket.create_server(("0.0.0.0", BACKEND_PORT)))
    stamp_arrivals(pods)
    cluster = Replay(lab, (item for number in range(count) for item in objects.app(number)))
    server = wakegate.interceptor(lab, cluster.kubeconfig)
    samples = []
    for number in range(count):
        name = objects.app_name(number)
        with Client(server.plain) as client:
            client.socket.sendall(request(objects.host_of(name)))
            time.sleep(0.02)
            sent = cluster.change(objects.endpoints(name, (pod_ip(number), BACKEND_PORT)))
            with pods.accept()[0] as pod:
                samples.append(milliseconds(sent, receive_stamped(pod)[1]))
                pod.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            client.ok_reply()
    figure = median_of("From a ready endpoint's event to the first byte at the pod", samples, "ms")
    return Result([figure], [f"p99 {percentile(samples, 99):.2f} ms, of {count} wakes"])


def scale(lab: Lab) -> Result:
    peers.backend(lab)
    large_count = lab.size(100_000)
    few, middle, large = (_Sized(lab, count) for count in (10, max(1, large_count // 10), large_count))
    turns: dict[str, Callable[[], float]] = {
        "few endpoints": few.endpoint_change,
        "large endpoints": large.endpoint_change,
        "middle routes": middle.route_change,
        "large routes": large.route_change,
    }
    # First, as a start would also be sent every change so far.
    cost = interleave(lab.rounds(_ROUNDS), {"middle start": middle.start, "large start": large.start})
    cost |= interleave(lab.rounds(_ROUNDS), turns)
    label = f"{large.count:,} routes"
    figures = [
        Figure(f"{label}: peak memory, against {middle.count:,}", large.memory / middle.memory, "x"),
        median_of(
            f"{label}: CPU to start, against {middle.count:,}",
            ratios(cost["large start"], cost["middle start"]),
            "x",
        ),
        median_of(
            f"{label}: CPU for a route change, against {middle.count:,}",
            ratios(cost["large routes"], cost["middle routes"]),
            "x",
        ),
        median_of(
            f"{label}: CPU for an endpoint change, against {few.count}",
            ratios(cost["large endpoints"], cost["few endpoints"]),
            "x",
        ),
    ]
    details = [f"{each.count:,} routes: {each.memory:.1f} MiB at the peak" for each in (few, middle, large)]
    starts = {name: f"{median(cost[f'{name} start']):.2f} CPU-seconds" for name in ("middle", "large")}
    micros = {name: f"{median(samples) * 1e6:.0f} µs" for name, samples in cost.items()}
    details += [
        f"a start: {starts['middle']} at {middle.count:,}, {starts['large']} at {large.count:,}",
        f"an endpoint change: {micros['few endpoints']} at {few.count}, {micros['large endpoints']} at {large.count:,}",
        f"a route change: {micros['middle routes']} at {middle.count:,}, {micros['large routes']} at {large.count:,}",
    ]
    return Result(figures, details)


class _Sized:
    """An interceptor with so many apps, each a route, a Service and an EndpointSlice."""

    def __init__(self, lab: Lab, count: int) -> None:
        self._lab = lab
        self.count = count
        apps = (objects.app(number, (pod_ip(number), BACKEND_PORT)) for number in range(count))
        self._cluster = Replay(lab, itertools.chain.from_iterable(apps))
        self._server = wakegate.interceptor(lab, self._cluster.kubeconfig)
        self.memory = self._server.process.peak_memory()
        if wakegate.metric(self._server, "wakegate_routes") != count:
            raise Failure(f"the interceptor does not have {count} routes")
        self._changes = itertools.count(1)
        self._hosts: dict[str, str] = {}

    def start(self) -> float:
        """CPU-seconds until one more interceptor is ready."""
        process = wakegate.interceptor(self._lab, self._cluster.kubeconfig).process
        seconds = process.cpu_seconds()
        process.stop()
        return seconds

    def endpoint_change(self) -> float:
        def move_pod(name: str, change: int) -> str:
            self._cluster.change(objects.endpoints(name, (pod_ip(change), BACKEND_PORT)))
            return pod_ip(change)

        return self._cost(move_pod)

    def route_change(self) -> float:
        def move_host(name: str, change: int) -> str:
            self._hosts[name] = objects.host_of(f"moved-{change}")
            self._cluster.change(objects.route(name, host=self._hosts[name]))
            return "10.244."

        return self._cost(move_host)

    def _cost(self, change_app: Callable[[str, int], str]) -> float:
        """CPU-seconds for each change. `change_app` gives what the app's pod address then starts with."""
        before = self._server.process.cpu_seconds()
        for change in itertools.islice(self._changes, _EVENTS):
            name = objects.app_name(change * 7919 % self.count)
            pod = change_app(name, change)
            # Far enough apart that they are not handled as one burst.
            time.sleep(0.003)
        host = self._hosts.get(name, objects.host_of(name))
        ask = partial(wakegate.get, self._server.plain, "/pod", host)
        wait_for("the last change to be live", lambda: ask()[1].startswith(pod.encode()), patience=30)
        return (self._server.process.cpu_seconds() - before) / _EVENTS
