//! What the cluster says about one port of one Service.

use std::net::SocketAddr;

use super::{RemotePort, ServiceAddress};

/// What a Service port's `appProtocol` says that the backend speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AppProtocol {
    #[default]
    Http,
    /// `kubernetes.io/h2c`
    H2c,
    /// `https` or `kubernetes.io/wss`. Only Ingress mode goes by it; otherwise the listener decides on TLS.
    Https,
}

/// Why a backend has nowhere to send requests, however many pods it may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the route's Service does not exist")]
    NoService,
    #[error("the route's Service has no such port")]
    NoPort,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// How many endpoints are ready, whether or not their slice has this port. An ExternalName or an imported
    /// Service counts as one.
    pub ready: usize,
    /// The ready pods that have this port. While there are none, requests go through `service`.
    pub pods: Vec<SocketAddr>,
    /// `None` if the Service's own address cannot be used, as when it is headless or missing.
    pub service: Option<ServiceAddress>,
    /// Set for an imported Service, which has no other address.
    pub remote: Option<RemotePort>,
    pub fault: Option<Fault>,
    pub protocol: AppProtocol,
    /// A tenant has chosen the addresses, so they need not be its own pods.
    pub is_foreign: bool,
    /// A number that all replicas know and no client does.
    pub secret: u64,
}
