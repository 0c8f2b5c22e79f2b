//! The state that requests share: the process's, and that of one client's connection.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use http::HeaderValue;
use tokio::sync::Semaphore;

use super::cache::Cache;
use super::{Defaults, Options};
use crate::net::listen::Client;
use crate::upstream::{Pinned, Pool, PoolOptions};
use crate::wake::Admission;

/// How much of the bodies of held requests is read ahead, for all of them together.
pub(super) const READ_AHEAD_BYTES: usize = 4 * 1024 * 1024;

pub struct Proxy {
    pub(super) options: Options,
    pub(super) defaults: ArcSwap<Defaults>,
    /// One for each worker.
    pools: Box<[Arc<Pool>]>,
    pub(super) admission: &'static Admission,
    pub(super) read_ahead: Arc<Semaphore>,
    pub(super) cache: Cache,
}

impl Proxy {
    pub fn new(options: Options) -> Arc<Self> {
        let pool = PoolOptions {
            workers: options.workers,
            max_idle: options.max_idle_connections,
            max_idle_per_peer: options.max_idle_connections_per_host,
            capacity: options.capacity,
            tls: options.tls.clone(),
            egress: Arc::clone(&options.egress),
        };
        Arc::new(Self {
            defaults: ArcSwap::from_pointee(options.defaults),
            pools: (0..options.workers.max(1)).map(|worker| Arc::new(Pool::new(pool.clone(), worker))).collect(),
            admission: Admission::new(&options.capacity, options.workers),
            read_ahead: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
            cache: Cache::new(options.cache_size, options.cache_max_object_size),
            options,
        })
    }

    /// Answers the requests that are still held with 503, as the process is about to end.
    pub fn release_held(&self) {
        self.admission.close();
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
    /// Set once an HTTP/1 client has begun a login that binds to the connection.
    pub(super) pinned: OnceLock<Arc<Pinned>>,
}

impl Session {
    pub(super) fn new(proxy: &Arc<Proxy>, client: &Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            proxy: Arc::clone(proxy),
            client: Arc::clone(client),
            address: HeaderValue::try_from(client.address.to_string()).unwrap_or(HeaderValue::from_static("unknown")),
            pinned: OnceLock::new(),
        })
    }

    pub(super) fn options(&self) -> &Options {
        &self.proxy.options
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.proxy.pools[self.client.worker() % self.proxy.pools.len()]
    }
}
