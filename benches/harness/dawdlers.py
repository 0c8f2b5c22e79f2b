"""Pods that send more than anyone reads, or that read nothing."""

import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from . import frames
from .lab import Address, Lab, new_ip

Behaviour = Callable[[socket.socket], None]
_MESSAGE = bytes(20)
_LARGE = bytes(8 << 20)


def pod(lab: Lab, behaviour: Behaviour) -> Address:
    """Serves each connection in a thread of its own, until the lab ends."""
    listener = lab.enter_context(socket.create_server((new_ip(), 8000), backlog=4096))

    def serve(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            behaviour(connection)

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    address: Address = listener.getsockname()
    return address


def hang(connection: socket.socket) -> None:
    """Reads the head, and nothing more until the proxy has gone."""
    connection.recv(4096)
    while connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\x01":
        time.sleep(1)


def large_reply(connection: socket.socket) -> None:
    while connection.recv(4096):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(_LARGE))
        connection.sendall(_LARGE)


def slow_reply(connection: socket.socket) -> None:
    while connection.recv(4096):
        time.sleep(3)
        connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def websocket_feed(connection: socket.socket) -> None:
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
    connection.sendall(_LARGE)
    hang(connection)


def h2c(*, feeds: bool) -> Behaviour:
    """Begins a response to each request, and never opens a window. With `feeds`, it sends all the small messages that
    the proxy's window allows."""

    def serve(connection: socket.socket) -> None:
        connection.sendall(frames.frame(frames.SETTINGS, 0, 0))
        initial, windows = frames.DEFAULT_WINDOW, dict[int, int]()
        for kind, flags, stream, payload in frames.read_frames(connection):
            if kind == frames.SETTINGS and not flags:
                new = dict(struct.iter_unpack("!HI", payload)).get(frames.INITIAL_WINDOW_SIZE, initial)
                windows, initial = {each: window + new - initial for each, window in windows.items()}, new
                connection.sendall(frames.frame(frames.SETTINGS, frames.ACK, 0))
            elif kind == frames.PING and not flags:
                connection.sendall(frames.frame(frames.PING, frames.ACK, 0, payload))
            elif kind == frames.HEADERS:
                windows[stream] = initial
                connection.sendall(frames.ok(stream))
            elif kind == frames.WINDOW_UPDATE and stream in windows:
                windows[stream] += int.from_bytes(payload)
            elif kind == frames.RESET:
                windows.pop(stream, None)
            if feeds and (count := windows.get(stream, 0) // len(_MESSAGE)) > 0:
                windows[stream] -= count * len(_MESSAGE)
                connection.sendall(frames.frame(frames.DATA, 0, stream, _MESSAGE) * count)

    return serve
