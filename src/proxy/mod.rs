//! The request's path. [`request`] tells it from top to bottom.

mod access;
mod body;
mod cache;
mod deadline;
mod error;
mod exchange;
mod forward;
mod headers;
mod hold;
mod origin;
mod read_timeout;
mod reply;
mod request;
mod retry;
mod spare_head;
mod tunnel;
mod waiting_page;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use ipnet::IpNet;
use tokio::sync::Semaphore;

use self::body::Body;
use self::cache::Cache;
use self::exchange::Exchange;
use crate::counts::Registry;
use crate::net::tls::Connector;
use crate::net::{Capacity, Client};
use crate::routing::Table;
use crate::telemetry::trace::Tracer;
use crate::upstream::{Pool, PoolOptions};

#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct Options {
    pub table: Arc<ArcSwap<Table>>,
    pub counts: Arc<Registry>,
    /// Asked only about requests that match no route.
    pub phase: Box<dyn Fn() -> Phase + Send + Sync>,
    /// The same as the server's.
    pub workers: usize,
    pub capacity: Capacity,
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
    /// Requests from the TLS listener go on over TLS.
    pub tls_to_backends: bool,
    /// Requests to a port whose `appProtocol` is a TLS one go over TLS, from either listener.
    pub tls_by_app_protocol: bool,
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

pub struct Proxy {
    options: Options,
    defaults: ArcSwap<Defaults>,
    /// One for each worker.
    pools: Box<[Arc<Pool>]>,
    holds: Arc<Semaphore>,
    /// Bytes of held requests' bodies.
    read_ahead: Arc<Semaphore>,
    cache: Cache,
}

/// What the requests of one connection share.
struct Session {
    proxy: Arc<Proxy>,
    client: Arc<Client>,
    /// The client's address, as `X-Forwarded-For` spells it.
    address: HeaderValue,
}

impl Proxy {
    pub fn new(options: Options) -> Arc<Self> {
        let pool = PoolOptions {
            workers: options.workers,
            max_idle: options.max_idle_connections,
            max_idle_per_peer: options.max_idle_connections_per_host,
            memory: options.capacity.memory,
            tls: options.tls.clone(),
        };
        Arc::new(Self {
            defaults: ArcSwap::from_pointee(options.defaults),
            pools: (0..options.workers.max(1)).map(|worker| Arc::new(Pool::new(pool.clone(), worker))).collect(),
            holds: Arc::new(Semaphore::new(options.capacity.max_held.min(Semaphore::MAX_PERMITS))),
            read_ahead: Arc::new(Semaphore::new(hold::READ_AHEAD_BYTES_IN_ALL)),
            cache: Cache::new(options.cache_size, options.cache_max_object_size),
            options,
        })
    }

    /// Applies to requests that arrive from now on.
    pub fn set_defaults(&self, defaults: Defaults) {
        self.defaults.store(Arc::new(defaults));
    }

    /// The service for one connection.
    pub fn service(
        self: &Arc<Self>,
        client: &Arc<Client>,
    ) -> impl tower::Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>
    + Send
    + use<> {
        let session = Arc::new(Session {
            proxy: Arc::clone(self),
            client: Arc::clone(client),
            address: HeaderValue::try_from(client.address.to_string()).unwrap_or(HeaderValue::from_static("unknown")),
        });
        tower::service_fn(move |request| request::handle(Exchange::begin(&session, request)))
    }
}

impl Session {
    fn options(&self) -> &Options {
        &self.proxy.options
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.proxy.pools[self.client.worker() % self.proxy.pools.len()]
    }
}
