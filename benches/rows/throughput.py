"""Requests per CPU-second, side by side with nginx and HAProxy."""

import http.client
import ssl
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from harness import load, objects, peers, wakegate
from harness.figures import Figure, Result, interleave, median_of, ratios
from harness.lab import Address, Lab
from harness.load import HOST, Slice
from harness.replay import Replay
from harness.system import Failure, output, tool
from harness.wakegate import Server
from harness.wire import Client
from harness.work import (
    CONNECTIONS,
    DOWNLOAD,
    GRPC,
    GRPC_MESSAGE,
    HTTP2,
    NEW_CONNECTIONS,
    SMALL,
    TLS,
    UPLOAD,
    Protocol,
    Work,
)

OTHER_BUILD = "the other build"
#: One round can be off by a tenth.
ROUNDS = 15
_EITHER = ("nginx", "HAProxy")


def small(lab: Lab) -> Result:
    return _compare(lab, "HTTP/1.1, small reply", SMALL, ["nginx"])


def download(lab: Lab) -> Result:
    return _compare(lab, "1 MiB replies", DOWNLOAD, ["nginx"])


def upload(lab: Lab) -> Result:
    return _compare(lab, "1 MiB uploads", UPLOAD, ["nginx"])


def http2(lab: Lab) -> Result:
    return _compare(lab, "HTTP/2 in", HTTP2, _EITHER)


def grpc(lab: Lab) -> Result:
    return _compare(lab, "gRPC through", GRPC, _EITHER)


def tls(lab: Lab) -> Result:
    return _compare(lab, "TLS keep-alive", TLS, _EITHER)


def connect(lab: Lab) -> Result:
    return _compare(lab, "A new connection per request", NEW_CONNECTIONS, _EITHER)


def routes(lab: Lab) -> Result:
    """All routes lead to one Service, so that only matching and counting differ."""
    count, first = lab.size(10_000), objects.app_name(0)
    app = [objects.service(first), objects.endpoints(first, peers.backend(lab))]
    servers, turns = {}, {}
    for name, hosts in (("many routes", count), ("one route", 1)):
        cluster = Replay(lab, [*app, *(objects.route(objects.app_name(number), first) for number in range(hosts))])
        servers[name] = wakegate.interceptor(lab, cluster.kubeconfig)
        turns[name] = partial(load.wrk, servers[name], SMALL, hosts=hosts)
    slices = interleave(lab.rounds(ROUNDS), turns)
    return _first_to_second(f"{count:,} routes and hosts, against one", servers, slices)


def workers(lab: Lab) -> Result:
    """Both may use the same two cores."""
    cluster = Replay(lab, objects.app(0, peers.backend(lab)))
    servers = {
        name: wakegate.interceptor(lab, cluster.kubeconfig, cores=lab.cores.pair, settings={"WAKEGATE_WORKERS": count})
        for name, count in (("two workers", "2"), ("one worker", "1"))
    }
    with ExitStack() as connections:
        for _ in range(CONNECTIONS):
            connections.enter_context(Client(servers["two workers"].plain)).expect_ok(HOST)
        shares = servers["two workers"].process.connections_by_poller(wakegate.PLAIN_PORT)
    if sum(shares) != CONNECTIONS:
        raise Failure(f"found {shares} of {CONNECTIONS} connections in the workers")
    turns = {name: partial(load.wrk, server, SMALL) for name, server in servers.items()}
    slices = interleave(lab.rounds(ROUNDS), turns)
    result = _first_to_second("Two workers, against one", servers, slices)
    busier = 100 * max(shares) / CONNECTIONS
    result.figures.append(Figure("Two workers: the busier one's share of connections", busier, "%"))
    return result


def _first_to_second(label: str, servers: Mapping[str, Server], slices: Mapping[str, Sequence[Slice]]) -> Result:
    figure = median_of(label, ratios(*map(efficiency, slices.values())), "x")
    return Result([figure], [describe(name, server, slices[name]) for name, server in servers.items()])


def efficiency(slices: Sequence[Slice]) -> list[float]:
    return [each.per_cpu_second for each in slices]


def describe(name: str, server: Server, slices: Sequence[Slice]) -> str:
    return (
        f"{name}: {median(efficiency(slices)):,.0f} requests per CPU-second,"
        f" {median(each.requests / each.seconds for each in slices):,.0f} a second,"
        f" p50 {median(each.p50_ms for each in slices):.2f} ms, p99 {median(each.p99_ms for each in slices):.2f} ms,"
        f" peak {server.process.peak_memory():.1f} MiB"
    )


def _compare(lab: Lab, label: str, work: Work, rivals: Sequence[str]) -> Result:
    pod = peers.grpc_backend(lab) if work.protocol is Protocol.GRPC else peers.backend(lab)
    servers = _contenders(lab, work, pod)
    for name, server in servers.items():
        _check_forwarding(lab, name, server, work)
    turns = {name: partial(load.closed_loop, lab, server, work) for name, server in servers.items()}
    slices = interleave(lab.rounds(ROUNDS), turns)

    rival = OTHER_BUILD if lab.settings.against else max(rivals, key=lambda name: median(efficiency(slices[name])))
    pairs = ratios(efficiency(slices["wakegate"]), efficiency(slices[rival]))
    figures = [median_of(label, pairs, "x", rival)]
    if work.is_bulk:
        if "HAProxy" in slices:
            pairs = ratios(efficiency(slices["wakegate"]), efficiency(slices["HAProxy"]))
            figures.append(median_of(f"{label}, against splice", pairs, "x", peer="HAProxy"))
        peak = servers["wakegate"].process.peak_memory()
        figures.append(Figure(f"{label}: peak memory for 64 streams", peak, "MiB"))
    return Result(figures, [describe(name, server, slices[name]) for name, server in servers.items()])


def _contenders(lab: Lab, work: Work, pod: Address) -> dict[str, Server]:
    name = objects.app_name(0)
    service = objects.service(name, "kubernetes.io/h2c" if work.protocol is Protocol.GRPC else "http")
    cluster = Replay(lab, [service, objects.endpoints(name, pod), objects.route(name)])
    settings = wakegate.tls_settings(lab) if work.protocol is Protocol.TLS else {}
    start = partial(wakegate.interceptor, lab, cluster.kubeconfig, settings=settings)
    if lab.settings.against:
        return {"wakegate": start(), OTHER_BUILD: start(binary=lab.settings.against)}
    # wakegate is in the middle, so that each of its slices is next to both of the others.
    return {"nginx": peers.nginx(lab, work, pod), "wakegate": start(), "HAProxy": peers.haproxy(lab, work, pod)}


def _check_forwarding(lab: Lab, name: str, server: Server, work: Work) -> None:
    """Shows that each proxy does the same job, before it is timed."""
    nghttp = [f"--header=:authority: {HOST}"]
    url = f"http://{server.ip}:{wakegate.PLAIN_PORT}"
    expected = f"{HOST} {HOST} {'https' if work.protocol is Protocol.TLS else 'http'} 10.244."
    if work.protocol is Protocol.GRPC:
        nghttp += [*load.GRPC_HEADERS, f"--data={lab.write('message', GRPC_MESSAGE)}", "--verbose"]
        seen, expected = output(tool("nghttp"), *nghttp, url + work.path), "grpc-status: 0"
    elif work.protocol is Protocol.HTTP2:
        seen = output(tool("nghttp"), *nghttp, f"{url}/headers")
    elif work.protocol is Protocol.TLS:
        context = ssl.create_default_context(cafile=lab.certificate()[0])
        context.check_hostname = False
        with closing(http.client.HTTPSConnection(server.ip, wakegate.TLS_PORT, context=context)) as connection:
            connection.request("GET", "/headers", headers={"Host": HOST})
            seen = connection.getresponse().read().decode()
    else:
        seen = wakegate.get(server.plain, "/headers", HOST)[1].decode()
    if expected not in seen:
        raise Failure(f"expected {expected!r} through {name}, and got:\n{seen}")
