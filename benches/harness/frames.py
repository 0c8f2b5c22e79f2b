"""Just enough of HTTP/2 to be a client or a pod that behaves badly."""

import socket
import struct
from collections.abc import Iterator

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DEFAULT_WINDOW = 65_535
INITIAL_WINDOW_SIZE = 4


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def greeting(window: int = DEFAULT_WINDOW) -> bytes:
    """A client's first bytes. It acknowledges the server's settings without waiting to read them."""
    settings = frame(SETTINGS, 0, 0, struct.pack("!HI", INITIAL_WINDOW_SIZE, window))
    return PREFACE + settings + frame(SETTINGS, ACK, 0) + frame(WINDOW_UPDATE, 0, 0, struct.pack("!I", 1 << 30))


def request(stream: int, host: str, *, has_body: bool) -> bytes:
    """A POST or a GET of `/`, in HPACK's static entries."""
    fields = (b"\x83" if has_body else b"\x82") + b"\x86\x84\x01" + bytes([len(host)]) + host.encode()
    return frame(HEADERS, END_HEADERS | (0 if has_body else END_STREAM), stream, fields)


def ok(stream: int) -> bytes:
    return frame(HEADERS, END_HEADERS, stream, b"\x88")


def read_frames(connection: socket.socket) -> Iterator[tuple[int, int, int, bytes]]:
    """Yields the kind, flags, stream and payload of each frame that a client sends."""
    with connection.makefile("rb") as incoming:
        incoming.read(len(PREFACE))
        while len(header := incoming.read(9)) == 9:
            kind, flags, stream = struct.unpack("!BBI", header[3:])
            yield kind, flags, stream, incoming.read(int.from_bytes(header[:3]))
