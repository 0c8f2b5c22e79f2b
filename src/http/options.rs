//! The proxy's settings.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;

use crate::net::memory::Capacity;
use crate::net::tls::Connector;
use crate::routing::Table;
use crate::telemetry::trace::Tracer;
use crate::upstream::{Egress, LinkTasks};
use crate::wake::{Admission, Registry};

#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct Options {
    pub table: Arc<ArcSwap<Table>>,
    pub counts: Arc<Registry>,
    pub egress: Arc<Egress>,
    pub admission: &'static Admission,
    /// This is asked only about requests that match no route.
    pub phase: Box<dyn Fn() -> Phase + Send + Sync>,
    /// The same as the server's.
    pub workers: usize,
    pub capacity: Capacity,
    /// For a TLS handshake, and for the head of a request. Zero is no limit.
    pub header_timeout: Duration,
    /// For a client's connection between requests. Zero is no limit.
    pub idle_timeout: Duration,
    pub defaults: Defaults,
    /// For routes that set no `maxPendingRequests`.
    pub max_pending: Option<u32>,
    pub direct_pod_routing: bool,
    pub cold_start_header: bool,
    /// Zero is no limit.
    pub max_idle_connections: usize,
    /// Zero is no limit.
    pub max_idle_connections_per_host: usize,
    pub tls: Connector,
    pub links: LinkTasks,
    /// Requests from the TLS listener go on over TLS.
    pub tls_to_backends: bool,
    /// Requests to a port whose `appProtocol` is a TLS one go over TLS, from either listener.
    pub tls_by_app_protocol: bool,
    /// Clients can connect directly, so forwarding headers are believed only from `trusted_proxies`.
    pub is_edge: bool,
    pub trusted_proxies: Vec<IpNet>,
    pub cache_size: usize,
    pub cache_max_object_size: usize,
    pub tracer: Option<Tracer>,
}

/// Where the process is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The first table is not built yet.
    Starting,
    Ready,
    Stopping,
}

/// Timeouts for routes that set none. Zero turns one off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Defaults {
    pub request: Duration,
    pub readiness: Duration,
    pub response_header: Duration,
    pub connect: Duration,
}
