"""Slices of load from wrk and h2load. Any error, or any reply that is not the backend's, is a failure."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from .figures import percentile
from .lab import Lab
from .objects import app_name, host_of
from .system import Failure, output, tool
from .wakegate import PLAIN_PORT, TLS_PORT, Server
from .work import CONNECTIONS, GRPC_MESSAGE, SMALL, SMALL_BODY, Protocol, Work

HOST = host_of(app_name(0))
CIPHER = "TLS_AES_128_GCM_SHA256"
GRPC_HEADERS = ["--header=content-type: application/grpc", "--header=te: trailers"]
_STREAMS_PER_CONNECTION = 8


@dataclass(frozen=True)
class Slice:
    requests: int
    seconds: float
    cpu_seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def per_cpu_second(self) -> float:
        return self.requests / self.cpu_seconds


def closed_loop(lab: Lab, server: Server, work: Work) -> Slice:
    """One second with 64 requests in flight."""
    if work.protocol is Protocol.HTTP1:
        return wrk(server, work)
    if work.protocol is Protocol.TLS:
        options = ["--h1", f"--clients={CONNECTIONS}", f"--tls13-ciphers={CIPHER}", "--groups=X25519"]
    else:
        connections = CONNECTIONS // _STREAMS_PER_CONNECTION
        options = [f"--clients={connections}", f"--max-concurrent-streams={_STREAMS_PER_CONNECTION}"]
    if work.protocol is Protocol.GRPC:
        options += [*GRPC_HEADERS, f"--data={lab.write('message', GRPC_MESSAGE)}"]
    before = server.process.cpu_seconds()
    log = h2load(lab, server, work, [*options, "--duration=1"])
    return _summarise(log, server.process.cpu_seconds() - before)


def wrk(server: Server, work: Work, *, hosts: int = 0, connections: int = CONNECTIONS, seconds: int = 1) -> Slice:
    """HTTP/1.1 as fast as it goes. With `hosts`, requests go to that many apps in turn."""
    options = [
        "--threads=1",
        f"--connections={connections}",
        f"--duration={seconds}s",
        "--timeout=10s",
        f"--header=Host: {HOST}",
    ]
    if not work.keep_alive:
        options.append("--header=Connection: close")
    options += [f"--script={Path(__file__).with_name('wrk.lua')}", f"http://{server.ip}:{PLAIN_PORT}{work.path}"]
    before = server.process.cpu_seconds()
    text = output(tool("wrk"), *options, "--", str(work.upload_bytes), str(hosts))
    cpu_seconds = server.process.cpu_seconds() - before
    summary = json.loads(text.splitlines()[-1])
    requests = summary["requests"]
    if any(summary["errors"].values()) or requests == 0 or summary["bytes"] < requests * work.reply_bytes:
        raise Failure(f"wrk saw errors, short replies or none: {summary}")
    return Slice(requests, summary["microseconds"] / 1e6, cpu_seconds, summary["p50"] / 1e3, summary["p99"] / 1e3)


def open_loop(server: Server, rate: float) -> Slice:
    """One second of small replies at a fixed rate, after a quarter of a second that is left out."""
    arguments = [server.ip, PLAIN_PORT, HOST, SMALL.path, SMALL_BODY.decode(), CONNECTIONS, rate, 1.25]
    before = server.process.cpu_seconds()
    text = output(sys.executable, "-I", Path(__file__).with_name("paced.py"), *map(str, arguments))
    cpu_seconds = server.process.cpu_seconds() - before
    durations = json.loads(text)
    steady = sorted(seconds * 1e3 for seconds in durations[len(durations) // 5 :])
    return Slice(len(steady), 1 + durations[-1], cpu_seconds * 4 / 5, percentile(steady, 50), percentile(steady, 99))


def h2load(lab: Lab, server: Server, work: Work, options: list[str]) -> list[tuple[int, int]]:
    """Gives each request's start and duration, in microseconds."""
    is_tls = work.protocol is Protocol.TLS
    log = lab.write("h2load.tsv", "")
    url = f"{'https' if is_tls else 'http'}://{HOST}{work.path}"
    target = f"--connect-to={server.ip}:{TLS_PORT if is_tls else PLAIN_PORT}"
    text = output(tool("h2load"), *options, f"--log-file={log}", target, url)
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    data = re.search(r"\((\d+)\) data", text)
    # A gRPC error has status 200, but no message.
    is_whole = data is not None and int(data[1]) >= len(lines) * work.reply_bytes
    is_clean = " 0 failed, 0 errored, 0 timeout" in text and all(line[1] == "200" for line in lines)
    if not (lines and is_whole and is_clean):
        raise Failure(f"h2load saw errors or short replies:\n{text[-1200:]}")
    if is_tls and not ("TLSv1.3" in text and CIPHER in text):
        raise Failure(f"h2load did not get TLS 1.3 with {CIPHER}:\n{text}")
    return [(int(line[0]), int(line[2])) for line in lines]


def _summarise(log: list[tuple[int, int]], cpu_seconds: float) -> Slice:
    seconds = (max(start + duration for start, duration in log) - min(log)[0]) / 1e6
    durations = sorted(duration / 1e3 for _, duration in log)
    return Slice(len(log), seconds, cpu_seconds, percentile(durations, 50), percentile(durations, 99))
