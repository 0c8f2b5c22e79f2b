"""Clients and pods that dawdle, against a memory limit of 64Mi: what the process takes, and what a neighbour gets."""

import re
import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from harness import dawdlers, frames, objects, peers, wakegate
from harness.figures import Figure, Result
from harness.lab import Address, Lab
from harness.load import HOST
from harness.replay import Replay
from harness.system import output, tool
from harness.wakegate import PEER_PORT, PLAIN_PORT, TLS_PORT, Server
from harness.work import SMALL

_SECONDS = 6
_RAW_PORT = 20000
_LIMIT = {"WAKEGATE_MEMORY_LIMIT": "64Mi"}
_NEIGHBOUR = objects.host_of(objects.app_name(1))
_GET = f"GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()
_POST = f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {1 << 20}\r\n\r\n".encode() + bytes(1 << 20)
_UPGRADE = f"GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n".encode()
_WIDE_GET = frames.greeting(1 << 24) + frames.request(1, HOST, has_body=False)


def _calls(streams: int, messages: int = 0) -> bytes:
    """Opens that many streams on one connection, and sends that many 20-byte messages on each."""
    numbers = range(1, 2 * streams, 2)
    heads = b"".join(frames.request(number, HOST, has_body=True) for number in numbers)
    return frames.greeting() + heads + b"".join(frames.frame(frames.DATA, 0, n, bytes(20)) * messages for n in numbers)


@dataclass(frozen=True)
class Load:
    """Each client sends its bytes as far as they are taken, and reads nothing."""

    name: str
    clients: int
    sends: bytes
    pod: dawdlers.Behaviour
    is_h2c: bool = False
    is_tls: bool = False
    is_raw_tcp: bool = False
    #: When the pod becomes ready, in seconds after the last client has connected. Zero is from the start.
    wakes_after: float = 0


LOADS = [
    Load("40 slow downloads of 8 MiB", 40, _GET, dawdlers.large_reply),
    Load("400 slow downloads over TLS", 400, _GET, dawdlers.large_reply, is_tls=True),
    Load("400 held uploads of 1 MiB", 400, _POST, dawdlers.hang, wakes_after=_SECONDS),
    Load("400 uploads that the pod does not read", 400, _POST, dawdlers.hang),
    Load("400 WebSockets that nobody reads", 400, _UPGRADE, dawdlers.websocket_feed),
    Load("400 raw TCP downloads that nobody reads", 400, _GET, dawdlers.large_reply, is_raw_tcp=True),
    Load("400 held raw TCP uploads", 400, _POST, dawdlers.hang, is_raw_tcp=True, wakes_after=_SECONDS),
    Load("250 unread h2c feeds of 20-byte messages", 250, _WIDE_GET, dawdlers.h2c(feeds=True), is_h2c=True),
    Load("1,000 unread streams of such a feed", 10, _calls(100), dawdlers.h2c(feeds=True), is_h2c=True),
    Load("160 held uploads of 3,000 small messages", 10, _calls(16, 3000), dawdlers.hang, wakes_after=_SECONDS),
    Load("1,000 idle HTTP/2 connections", 1000, frames.greeting(), dawdlers.hang),
    Load("1,000 idle gRPC streams, one on each connection", 1000, _calls(1), dawdlers.h2c(feeds=False), is_h2c=True),
    Load("860 requests to a pod that hangs", 860, _GET, dawdlers.hang),
    Load("3,000 held requests", 3000, _GET, dawdlers.hang, wakes_after=_SECONDS),
    Load("1,000 held requests wake onto a pod that takes 3 s", 1000, _GET, dawdlers.slow_reply, wakes_after=0.5),
]


@dataclass(frozen=True)
class Scene:
    """Where one load is sent, and what is watched meanwhile."""

    address: Address
    neighbour: Address
    #: Each proxy, from the first to the last, with the filter for `ss` that finds its sockets.
    proxies: list[tuple[Server, str]]
    #: Makes the pod ready, and tells whether that has been done.
    wake: Callable[[], bool] = lambda: False


def pressure(lab: Lab) -> Result:
    return _measure(lab, "Under pressure in 64Mi", LOADS, _one_proxy)


def across_a_hop(lab: Lab) -> Result:
    """A Service's port does not end TLS, and these pods cannot be woken."""
    loads = [load for load in LOADS if not load.is_tls and load.wakes_after in (0, _SECONDS)]
    return _measure(lab, "Under pressure across a hop, each end in 64Mi", loads, _hop)


def _measure(lab: Lab, label: str, loads: list[Load], set_up: Callable[[Lab, Load], Scene]) -> Result:
    """Loopback's usual 64 KiB packets would hide what small buffers do on a real link."""
    output(tool("ip"), "link", "set", "lo", "mtu", "1500")
    lab.callback(output, tool("ip"), "link", "set", "lo", "mtu", "65536")
    result, totals, served = Result(), [], []
    for load in loads:
        with Lab(lab.settings) as own:
            peaks, answers, in_flight = _run(own, load, set_up(own, load))
        totals += [resident + sockets for resident, sockets in peaks]
        served.append(100 * sum(answers) / len(answers))
        memory = ", then ".join(f"{own:.1f} MiB resident + {sockets:.1f} MiB in sockets" for own, sockets in peaks)
        result.details.append(
            f"{load.name}: {memory}; {in_flight:.0f} in flight;"
            f" the neighbour got 200 for {sum(answers)} of {len(answers)}"
        )
    result.figures.append(Figure(f"{label}: most memory, resident and sockets", max(totals), "MiB"))
    result.figures.append(Figure(f"{label}: fewest of a neighbour's requests served", min(served), "%"))
    return result


def _one_proxy(lab: Lab, load: Load) -> Scene:
    name, pod = objects.app_name(0), dawdlers.pod(lab, load.pod)
    service = objects.service(name, "kubernetes.io/h2c" if load.is_h2c else "http")
    app = [service, objects.route(name)]
    settings = {**_LIMIT, **(wakegate.tls_settings(lab) if load.is_tls else {})}
    port = TLS_PORT if load.is_tls else PLAIN_PORT
    if load.is_raw_tcp:
        app, port = [objects.adopted_service(name, 80), objects.port_record(_RAW_PORT, name, 80)], _RAW_PORT
        settings["WAKEGATE_SERVICE_PORTS"] = "default/ports"
    app.append(objects.endpoints(name, *([] if load.wakes_after else [pod])))
    cluster = Replay(lab, [*app, *objects.app(1, peers.backend(lab))])
    server = wakegate.interceptor(lab, cluster.kubeconfig, settings=settings)
    sockets = (
        f"( src {server.ip} or dst {pod[0]} ) and not dst {server.ip}:{PLAIN_PORT}"
        f" and not dst {server.ip}:{port} and not src {pod[0]}:{pod[1]}"
    )
    return Scene(
        (server.ip, port), server.plain, [(server, sockets)], lambda: bool(cluster.change(objects.endpoints(name, pod)))
    )


def _hop(lab: Lab, load: Load) -> Scene:
    """The neighbour is another Service on the same link."""
    pod = dawdlers.pod(lab, load.pod)
    protocol = "tcp" if load.is_raw_tcp else "kubernetes.io/h2c" if load.is_h2c else "http"
    services = [(protocol, [] if load.wakes_after else [pod]), ("http", [peers.backend(lab)])]
    near, far = wakegate.hop(lab, services, _LIMIT)
    proxies = [
        (near, f"src {near.ip}:{PLAIN_PORT} or dst {far.ip}:{PEER_PORT}"),
        (far, f"src {far.ip}:{PEER_PORT} or dst {pod[0]}:{pod[1]}"),
    ]
    return Scene(near.plain, (near.ip, PLAIN_PORT + 1), proxies)


def _run(lab: Lab, load: Load, scene: Scene) -> tuple[list[tuple[float, float]], list[bool], float]:
    """Gives each proxy's resident and socket memory at its peak, the neighbour's luck, and what was in flight."""
    is_over = Event()
    with ThreadPoolExecutor() as threads:
        peaks = [threads.submit(_watch_memory, server, sockets, is_over) for server, sockets in scene.proxies]
        answers = threads.submit(_visit_neighbour, scene.neighbour, is_over)
        try:
            unsent: dict[socket.socket, memoryview] = {}
            for _ in range(lab.size(load.clients)):
                with suppress(OSError):
                    client = lab.enter_context(_connect(scene.address, is_tls=load.is_tls))
                    unsent[client] = _push(client, memoryview(load.sends))
            began, is_asleep = time.monotonic(), load.wakes_after > 0
            while (elapsed := time.monotonic() - began) < _SECONDS:
                if is_asleep and elapsed > load.wakes_after:
                    is_asleep = not scene.wake()
                unsent = {client: _push(client, rest) for client, rest in unsent.items() if rest}
                time.sleep(0.02)
            in_flight = wakegate.metric(scene.proxies[0][0], "interceptor_request_concurrency")
        finally:
            is_over.set()
    return [peak.result() for peak in peaks], answers.result(), in_flight


def _connect(address: Address, *, is_tls: bool) -> socket.socket:
    client = socket.create_connection(address)
    if is_tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        client = context.wrap_socket(client)
    client.setblocking(False)
    return client


def _push(client: socket.socket, rest: memoryview) -> memoryview:
    """Returns what is still to be sent, which is nothing once the proxy has closed the connection."""
    try:
        return rest[client.send(rest) :]
    except (BlockingIOError, ssl.SSLWantWriteError):
        return rest
    except OSError:
        return rest[:0]


def _watch_memory(server: Server, own_sockets: str, is_over: Event) -> tuple[float, float]:
    peak = (0.0, 0.0)
    while not is_over.wait(0.05):
        listing = output(tool("ss"), "-tmnHeO", own_sockets)
        # Linux charges a connection to the pod only from when it is accepted, which also gives it an inode.
        listing = re.sub(r"(?m)^ESTAB .* ino:0 .*$", "", listing)
        # What has been received, what is reserved ahead, and what is queued for sending.
        queues = re.findall(r"skmem:\(r(\d+),rb\d+,t\d+,tb\d+,f(\d+),w(\d+)", listing)
        sockets = sum(int(size) for each in queues for size in each) / (1 << 20)
        peak = max(peak, (server.process.memory(), sockets), key=sum)
    return peak


def _visit_neighbour(address: Address, is_over: Event) -> list[bool]:
    answers = []
    while not is_over.wait(0.02):
        try:
            answers.append(wakegate.get(address, SMALL.path, _NEIGHBOUR)[0] == 200)
        except OSError:
            answers.append(False)
    return answers
