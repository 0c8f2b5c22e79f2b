"""One large transfer over a link with a round trip of 50 ms, with a memory limit of 64Mi and without one."""

import socket
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from harness import dawdlers, delay, objects, wakegate
from harness.figures import Result, interleave, median_of, ratios
from harness.lab import Lab
from harness.load import HOST
from harness.replay import Replay
from harness.system import Failure, output, tool, wait_for
from harness.wakegate import PLAIN_PORT

_DEVICE = "distant"
_PIECE = bytes(1 << 20)
_PIECES = 128
_LENGTH = _PIECES * len(_PIECE)


def lone_transfer(lab: Lab) -> Result:
    """With another build, that one is the peer, under the same limit."""
    ip = tool("ip")
    lab.start([sys.executable, "-I", Path(delay.__file__), _DEVICE, "0.025"], [lab.cores.load])
    wait_for("the link", lambda: _DEVICE in output(ip, "link"))
    output(ip, "link", "set", _DEVICE, "mtu", "32000", "txqueuelen", "10000", "up")
    cluster = Replay(lab, objects.app(0, dawdlers.pod(lab, _mirror)))
    limit = {"WAKEGATE_MEMORY_LIMIT": "64Mi"}
    peer = "the other build" if lab.settings.against else "wakegate without a limit"
    builds = {"wakegate": (None, limit), peer: (lab.settings.against, limit if lab.settings.against else {})}
    ends = {}
    for number, (name, (binary, settings)) in enumerate(builds.items()):
        near = wakegate.interceptor(lab, cluster.kubeconfig, binary=binary, settings=settings).ip
        ends[name] = (near, f"10.250.0.{number + 1}")
        output(ip, "route", "add", ends[name][1], "dev", _DEVICE)
    # The packets come back from an address that the kernel would not expect them from.
    Path(f"/proc/sys/net/ipv4/conf/{_DEVICE}/rp_filter").write_text("0")

    result = Result()
    for label, is_upload in (("download", False), ("upload", True)):
        turns = {name: partial(_transfer, *pair, is_upload=is_upload) for name, pair in ends.items()}
        speeds = interleave(lab.rounds(5), turns)
        title = f"A lone {label} over 50 ms in 64Mi, against {peer}"
        result.figures.append(median_of(title, ratios(*speeds.values()), "x"))
        result.details += [f"{label}, {name}: {median(each):.0f} MiB/s" for name, each in speeds.items()]
    return result


def _mirror(connection: socket.socket) -> None:
    """Swallows an upload, or sends a download."""
    first = connection.recv(4096)
    if first.startswith(b"POST"):
        _swallow(connection, _LENGTH - len(first.partition(b"\r\n\r\n")[2]))
    pieces = 0 if first.startswith(b"POST") else _PIECES
    connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (pieces * len(_PIECE)))
    for _ in range(pieces):
        connection.sendall(_PIECE)


def _swallow(connection: socket.socket, length: int) -> None:
    space = bytearray(len(_PIECE))
    while length > 0:
        read = connection.recv_into(space, min(length, len(space)))
        if read == 0:
            raise Failure(f"the transfer ended {length} bytes short")
        length -= read


def _transfer(near: str, far: str, *, is_upload: bool) -> float:
    """Gives MiB a second."""
    with socket.create_connection((far, PLAIN_PORT), source_address=(near, 0)) as client:
        began = time.monotonic()
        method, length = ("POST", _LENGTH) if is_upload else ("GET", 0)
        client.sendall(f"{method} / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n\r\n".encode())
        for _ in range(length // len(_PIECE)):
            client.sendall(_PIECE)
        head, _, body = client.recv(4096).partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise Failure(f"expected 200, and got {head!r}")
        _swallow(client, 0 if is_upload else _LENGTH - len(body))
        return _PIECES / (time.monotonic() - began)
