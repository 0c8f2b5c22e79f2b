//! The state that requests share: the process's, and that of one client's connection.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use http::HeaderValue;
use ipnet::IpNet;
use tokio::sync::Semaphore;

use super::cache::Cache;
use super::{Defaults, Options};
use crate::net::listen::Client;
use crate::upstream::{Dialer, Pinned, Pool, PoolOptions};

/// How much of the bodies of held requests is read ahead, for all of them together.
pub(super) const READ_AHEAD_BYTES: usize = 4 * 1024 * 1024;

pub struct Proxy {
    pub(super) options: Options,
    pub(super) defaults: ArcSwap<Defaults>,
    /// One for each worker.
    pools: Box<[Arc<Pool>]>,
    pub(super) read_ahead: Arc<Semaphore>,
    pub(super) cache: Cache,
}

impl Proxy {
    pub fn new(options: Options) -> Arc<Self> {
        let pool = PoolOptions {
            workers: options.workers,
            max_idle: options.max_idle_connections,
            max_idle_per_peer: options.max_idle_connections_per_host,
            dialer: Dialer {
                egress: Arc::clone(&options.egress),
                capacity: options.capacity,
                tls: options.tls.clone(),
                links: options.links.clone(),
            },
        };
        Arc::new(Self {
            defaults: ArcSwap::from_pointee(options.defaults),
            pools: (0..options.workers.max(1)).map(|worker| Arc::new(Pool::new(pool.clone(), worker))).collect(),
            read_ahead: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
            cache: Cache::new(options.cache_size, options.cache_max_object_size),
            options,
        })
    }

    pub fn defaults(&self) -> Defaults {
        **self.defaults.load()
    }

    /// Applies to requests that arrive from now on.
    pub fn set_defaults(&self, defaults: Defaults) {
        self.defaults.store(Arc::new(defaults));
    }
}

/// What the requests of one connection share.
pub(super) struct Session {
    pub(super) proxy: Arc<Proxy>,
    pub(super) client: Arc<Client>,
    /// The client's address, as `X-Forwarded-For` spells it.
    pub(super) address: HeaderValue,
    /// The name of the Service port that the client has come to, if it is not on a shared listener.
    pub(super) port: Option<Arc<str>>,
    /// Set once an HTTP/1 client has begun a login that binds to the connection.
    pub(super) pinned: OnceLock<Arc<Pinned>>,
}

impl Session {
    pub(super) fn new(proxy: &Arc<Proxy>, client: &Arc<Client>, port: Option<Arc<str>>) -> Arc<Self> {
        Arc::new(Self {
            proxy: Arc::clone(proxy),
            client: Arc::clone(client),
            address: HeaderValue::try_from(client.address.to_string()).unwrap_or(HeaderValue::from_static("unknown")),
            port,
            pinned: OnceLock::new(),
        })
    }

    /// Whether forwarding headers are believed only from trusted proxies. A Service's callers could send it any
    /// header before it was adopted, and a gateway in front relies on that.
    pub(super) fn is_edge(&self) -> bool {
        self.options().is_edge && self.port.is_none()
    }

    /// A link may come from a trusted load balancer's address, but the headers in it are written in another cluster.
    pub(super) fn trusted_proxies(&self) -> &[IpNet] {
        if self.client.is_peer { &[] } else { &self.options().trusted_proxies }
    }

    pub(super) fn options(&self) -> &Options {
        &self.proxy.options
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.proxy.pools[self.client.worker() % self.proxy.pools.len()]
    }
}
