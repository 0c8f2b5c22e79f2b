"""The kinds of traffic that proxies are compared on."""

from dataclasses import dataclass
from enum import Enum, auto

SMALL_BODY = b"Hello, world!"
LARGE_BYTES = 1 << 20
#: One message, whose first field is the small body.
GRPC_MESSAGE = b"\0\0\0\0\x0f\x0a\x0d" + SMALL_BODY
CONNECTIONS = 64


class Protocol(Enum):
    HTTP1 = auto()
    TLS = auto()
    HTTP2 = auto()
    GRPC = auto()


@dataclass(frozen=True)
class Work:
    protocol: Protocol = Protocol.HTTP1
    path: str = "/small"
    reply_bytes: int = len(SMALL_BODY)
    upload_bytes: int = 0
    keep_alive: bool = True

    @property
    def is_bulk(self) -> bool:
        return max(self.reply_bytes, self.upload_bytes) >= LARGE_BYTES


SMALL = Work()
DOWNLOAD = Work(path="/large", reply_bytes=LARGE_BYTES)
UPLOAD = Work(path="/upload", upload_bytes=LARGE_BYTES)
HTTP2 = Work(Protocol.HTTP2)
GRPC = Work(Protocol.GRPC, path="/bench.Greeter/Greet.grpc", reply_bytes=len(GRPC_MESSAGE))
TLS = Work(Protocol.TLS)
NEW_CONNECTIONS = Work(keep_alive=False)
