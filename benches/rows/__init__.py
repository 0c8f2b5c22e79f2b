"""Every row of the table, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.figures import Result
from harness.lab import Lab

from . import (
    bursts,
    changes,
    cluster,
    cold_start,
    distant,
    disturbed,
    hop,
    operator,
    pressure,
    relay,
    scaler,
    throughput,
)


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable[[Lab], Result]
    tools: str
    #: Whether it interleaves two builds itself. Any other row is run once for each.
    pairs_builds: bool = False


ROWS = [
    Row("small", throughput.small, "nginx haproxy wrk", pairs_builds=True),
    Row("routes", throughput.routes, "nginx wrk"),
    Row("download", throughput.download, "nginx haproxy wrk", pairs_builds=True),
    Row("upload", throughput.upload, "nginx haproxy wrk", pairs_builds=True),
    Row("http2", throughput.http2, "nginx haproxy h2load nghttp", pairs_builds=True),
    Row("grpc", throughput.grpc, "nginx haproxy h2load nghttp nghttpd", pairs_builds=True),
    Row("tls", throughput.tls, "nginx haproxy h2load openssl", pairs_builds=True),
    Row("connect", throughput.connect, "nginx haproxy wrk", pairs_builds=True),
    Row("tcp", relay.round_trips, "nginx haproxy wrk"),
    Row("tcp-bulk", relay.bulk, "nginx haproxy wrk"),
    Row("hop", hop.http, "nginx haproxy wrk openssl"),
    Row("hop-tcp", hop.round_trips, "nginx haproxy wrk openssl"),
    Row("hop-bulk", hop.bulk, "nginx haproxy wrk openssl"),
    Row("hop-connect", hop.connect, "nginx haproxy wrk openssl"),
    Row("p99", disturbed.p99, "nginx wrk", pairs_builds=True),
    Row("workers", throughput.workers, "nginx wrk"),
    Row("cluster", cluster.memory_and_changes, "etcd kube-apiserver nginx openssl"),
    Row("scale", changes.scale, "nginx"),
    Row("held", bursts.held, "nginx"),
    Row("burst", bursts.traffic, "nginx wrk"),
    Row("pressure", pressure.pressure, "nginx openssl ss"),
    Row("hop-pressure", pressure.across_a_hop, "nginx openssl ss"),
    Row("distant", distant.lone_transfer, "", pairs_builds=True),
    Row("wake", changes.wake, ""),
    Row("cold-start", cold_start.cold_start, "etcd kube-apiserver kube-controller-manager openssl"),
    Row("scaler", scaler.fleet, "nginx h2load"),
    Row("operator", operator.memory_and_writes, "etcd kube-apiserver openssl"),
]
