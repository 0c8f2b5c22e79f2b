//! What all connections of a server share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::net::memory::Capacity;

#[derive(Debug)]
pub(super) struct State {
    pub(super) capacity: Capacity,
    pub(super) workers: Box<[Worker]>,
    /// How many connections were accepted over the limit, only to be refused.
    pub(super) surplus: AtomicUsize,
    /// Set from the first shutdown signal on, while new connections are still served.
    pub(super) is_winding_down: AtomicBool,
    pub(super) drain: CancellationToken,
}

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) runtime: Handle,
    /// Its open connections, upgraded ones included.
    pub(super) connections: AtomicUsize,
}

impl State {
    pub(super) fn connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }
}
