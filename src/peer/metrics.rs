//! The series of the peer port and of the checks.

use std::sync::LazyLock;

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::telemetry::metrics::register;

pub(super) static LINKS: LazyLock<IntGauge> =
    LazyLock::new(|| register(IntGauge::new("wakegate_peer_links", "Open connections from other clusters.")));

pub(super) static HANDSHAKES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("wakegate_peer_handshakes_total", "TLS handshakes on the peer port, by result.");
    register(IntCounterVec::new(opts, &["result"]))
});

pub(super) static TUNNELS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("wakegate_peer_tunnels_total", "Connections that other clusters have asked for, by result.");
    register(IntCounterVec::new(opts, &["result"]))
});

pub(super) static REACHABLE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let opts = Opts::new("wakegate_remote_service_up", "1 if this replica reaches the imported Service, or else 0.");
    register(IntGaugeVec::new(opts, &["object_namespace", "object_name"]))
});
