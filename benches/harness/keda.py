"""Just enough gRPC to hold `StreamIsActive` streams on one connection, as KEDA does."""

import socket
import struct
from collections.abc import Iterable

from .lab import Address, Lab
from .system import Failure
from .wire import receive_stamped, stamp_arrivals

SERVICE = "/externalscaler.ExternalScaler"
#: `IsActiveResponse`, framed.
TRUE, FALSE = b"\0\0\0\0\x02\x08\x01", b"\0\0\0\0\0"

_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_FRAME_HEAD = 9


def _text(text: str | bytes) -> bytes:
    """A string of under 127 bytes, which HPACK and protobuf write alike."""
    data = text.encode() if isinstance(text, str) else text
    return bytes([len(data)]) + data


def reference(route: str) -> bytes:
    """A framed `ScaledObjectRef` whose trigger names an InterceptorRoute."""
    metadata = b"\x0a" + _text("interceptorRoute") + b"\x12" + _text(route)
    message = b"\x0a" + _text(route) + b"\x12" + _text("default") + b"\x1a" + _text(metadata)
    return struct.pack(">BI", 0, len(message)) + message


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


class Keda:
    def __init__(self, lab: Lab, scaler: Address) -> None:
        self._socket = lab.enter_context(socket.create_connection(scaler))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stamp_arrivals(self._socket)
        self._unread = b""
        self._streams: dict[str, int] = {}
        self._activated: dict[int, int | None] = {}
        self._unanswered: set[int] = set()
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0)
        self._socket.sendall(preface + _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30)))

    def follow(self, routes: Iterable[str]) -> None:
        fields = {
            ":method": "POST",
            ":scheme": "http",
            ":authority": "scaler",
            ":path": f"{SERVICE}/StreamIsActive",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        head = b"".join(b"\0" + _text(name) + _text(value) for name, value in fields.items())
        for route in routes:
            stream = self._streams[route] = 2 * len(self._streams) + 1
            self._unanswered.add(stream)
            call = _frame(_HEADERS, _END_HEADERS, stream, head) + _frame(_DATA, _END_STREAM, stream, reference(route))
            self._socket.sendall(call)
            # This keeps what is unread within HTTP/2's smallest window.
            while len(self._unanswered) >= 500:
                self._receive()
        while self._unanswered:
            self._receive()

    def activation(self, route: str) -> int | None:
        """Waits for the route's first `true`, and gives the time of its arrival in nanoseconds."""
        while self._streams[route] not in self._activated:
            self._receive()
        return self._activated[self._streams[route]]

    def _receive(self) -> None:
        data, arrived = receive_stamped(self._socket)
        unread = self._unread + data
        while len(unread) >= (end := _FRAME_HEAD + int.from_bytes(unread[:3])):
            kind, flags, stream = struct.unpack(">BBI", unread[3:_FRAME_HEAD])
            payload, unread = unread[_FRAME_HEAD:end], unread[end:]
            if kind in (_RST_STREAM, _GOAWAY) or (kind == _HEADERS and flags & _END_STREAM):
                raise Failure(f"the scaler ended stream {stream} with a frame of type {kind}: {payload!r}")
            if kind == _HEADERS:
                self._unanswered.discard(stream)
            elif kind == _DATA and payload.startswith(TRUE):
                self._activated.setdefault(stream, arrived)
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                self._socket.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
        self._unread = unread
