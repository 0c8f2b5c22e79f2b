"""Every row of the table, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.figures import Result
from harness.lab import Lab

from . import throughput


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable[[Lab], Result]
    tools: str
    #: Whether it interleaves two builds itself. Any other row is run once for each.
    pairs_builds: bool = False


ROWS = [
    Row("small", throughput.small, "nginx haproxy wrk", pairs_builds=True),
    Row("download", throughput.download, "nginx haproxy wrk", pairs_builds=True),
    Row("upload", throughput.upload, "nginx haproxy wrk", pairs_builds=True),
    Row("http2", throughput.http2, "nginx haproxy h2load nghttp", pairs_builds=True),
    Row("grpc", throughput.grpc, "nginx haproxy h2load nghttp nghttpd", pairs_builds=True),
    Row("tls", throughput.tls, "nginx haproxy h2load openssl", pairs_builds=True),
    Row("connect", throughput.connect, "nginx haproxy wrk", pairs_builds=True),
]
