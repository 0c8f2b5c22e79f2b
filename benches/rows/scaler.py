"""The scaler with a fleet of interceptors, and a stream for every route."""

import time
from collections.abc import Sequence

from harness import keda, load, objects, peers, wakegate
from harness.figures import Figure, Result, median_of, percentile
from harness.keda import Keda
from harness.lab import Lab
from harness.replay import Replay
from harness.system import Failure, wait_for
from harness.wakegate import ADMIN_PORT, Server
from harness.wire import Client, milliseconds, request, visit
from harness.work import Protocol, Work

_INTERCEPTORS = 10
_IDLE_SECONDS = 10
_POLLS = 2000


def fleet(lab: Lab) -> Result:
    """A few routes are asleep, to be woken. Every other has had a request on every interceptor."""
    count, sleepers, pod = lab.size(10_000), lab.size(300), peers.backend(lab)
    names = [objects.app_name(number) for number in range(count)]
    apps = (objects.app(number) if number < sleepers else objects.app(number, pod) for number in range(count))
    cluster = Replay(lab, (item for app in apps for item in app))
    interceptors = [wakegate.interceptor(lab, cluster.kubeconfig) for _ in range(_INTERCEPTORS)]
    visit([each.plain for each in interceptors], [objects.host_of(name) for name in names[sleepers:]])

    cluster.change(objects.endpoints("admin", *((each.ip, ADMIN_PORT) for each in interceptors), namespace="wakegate"))
    scaler = wakegate.scaler(lab, cluster.kubeconfig, "wakegate", "admin")
    wait_for("every interceptor", lambda: wakegate.metric(scaler, "wakegate_scaler_fresh_replicas") == _INTERCEPTORS)
    client = Keda(lab, scaler.plain)
    client.follow(names)

    time.sleep(2)
    before = [each.process.cpu_seconds() for each in (scaler, *interceptors)]
    time.sleep(_IDLE_SECONDS)
    scaler_cpu, *interceptor_cpu = (
        100 * (each.process.cpu_seconds() - earlier) / _IDLE_SECONDS
        for each, earlier in zip((scaler, *interceptors), before, strict=True)
    )
    memory = scaler.process.peak_memory()
    wakes = _wakes(client, interceptors, names[:sleepers])
    if wakegate.metric(scaler, "wakegate_scaler_streams") != count:
        raise Failure(f"the scaler does not have {count} streams open")

    label = f"Scaler, {count:,} idle routes and {_INTERCEPTORS} interceptors"
    figures = [
        median_of("From a request to `true` at a gRPC client, median", wakes, "ms"),
        Figure("From a request to `true` at a gRPC client, p99", percentile(wakes, 99), "ms"),
        Figure(f"{label}: share of a core", scaler_cpu, "%"),
        Figure(f"{label}: peak memory", memory, "MiB"),
    ]
    details = [
        f"an idle interceptor takes {sum(interceptor_cpu) / _INTERCEPTORS:.2f}% of a core",
        f"an IsActive call takes {_poll_cost(lab, scaler, names[-1]) * 1e6:.0f} µs of the scaler's CPU",
    ]
    return Result(figures, details)


def _wakes(client: Keda, interceptors: Sequence[Server], sleepers: Sequence[str]) -> list[float]:
    """Only a wake's first request is announced at once, so each sample takes another route."""
    samples = []
    for number, name in enumerate(sleepers):
        first_request = request(objects.host_of(name))
        with Client(interceptors[number % len(interceptors)].plain) as visitor:
            time.sleep(0.013)
            sent = time.time_ns()
            visitor.socket.sendall(first_request)
            samples.append(milliseconds(sent, client.activation(name)))
    return samples


def _poll_cost(lab: Lab, scaler: Server, route: str) -> float:
    work = Work(Protocol.GRPC, f"{keda.SERVICE}/IsActive", reply_bytes=len(keda.FALSE))
    options = [*load.GRPC_HEADERS, f"--data={lab.write('call', keda.reference(route))}", f"--requests={_POLLS}"]
    before = scaler.process.cpu_seconds()
    load.h2load(lab, scaler, work, options)
    return (scaler.process.cpu_seconds() - before) / _POLLS
