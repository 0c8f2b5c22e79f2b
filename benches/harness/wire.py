"""Plain sockets, for what the load generators cannot do. Arrival times are the kernel's, not Python's."""

import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from .lab import Address
from .system import Failure

#: Linux's option for receive timestamps, which Python does not name.
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("@ll")
_PIPELINE = 200


def stamp_arrivals(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def receive_stamped(connection: socket.socket) -> tuple[bytes, int | None]:
    """Gives bytes, and when the last of them arrived, on the clock of `time.time_ns`.

    There is no time for what arrived before the kernel began to stamp, which takes it a moment.
    """
    data, ancillary, _, _ = connection.recvmsg(1 << 16, socket.CMSG_SPACE(_TIMESPEC.size))
    if not data:
        raise Failure("the connection was closed")
    if not ancillary:
        return data, None
    seconds, nanoseconds = _TIMESPEC.unpack(ancillary[0][2])
    return data, seconds * 10**9 + nanoseconds


def milliseconds(sent: int, arrived: int | None) -> float:
    if arrived is None:
        raise Failure("the kernel gave no timestamp")
    if arrived <= sent:
        raise Failure("an answer arrived before its cause was sent")
    return (arrived - sent) / 1e6


def request(host: str) -> bytes:
    return f"GET /small HTTP/1.1\r\nHost: {host}\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n".encode()


class Client:
    """An HTTP/1.1 connection, for replies that state their length."""

    def __init__(self, address: Address) -> None:
        self.socket = socket.create_connection(address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self.socket.close()

    def reply(self) -> tuple[int, bytes]:
        status_line = self._reader.readline()
        if not status_line:
            raise Failure("the connection was closed without a reply")
        length = 0
        while line := self._reader.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        return int(status_line.split()[1]), self._reader.read(length)

    def ok_reply(self) -> bytes:
        status, body = self.reply()
        if status != 200:
            raise Failure(f"got {status} {body[:200]!r}")
        return body

    def status(self, host: str) -> int:
        self.socket.sendall(request(host))
        return self.reply()[0]

    def expect_ok(self, host: str) -> bytes:
        self.socket.sendall(request(host))
        return self.ok_reply()


def visit(proxies: Sequence[Address], hosts: Sequence[str]) -> None:
    """Requests every host once through every proxy."""
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(proxy)) for proxy in proxies]
        for first in range(0, len(hosts), _PIPELINE):
            requests = [request(host) for host in hosts[first : first + _PIPELINE]]
            for client in clients:
                client.socket.sendall(b"".join(requests))
            for client in clients:
                for _ in requests:
                    client.ok_reply()
