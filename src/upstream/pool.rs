//! One worker's connections that are kept for reuse. Each is stored on the peer that it leads to, so the removal of
//! a pod closes them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::http1::Standing;
use super::idle_pool::{Connections, IdlePool};
use super::peer::{Address, Peer};
use super::transport::Security;
use super::{Dialer, http1, http2};
use crate::net::memory::Level;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Common servers close after 60 to 75 s. Closing sooner means that their close rarely races with a request.
const IDLE_SWEEPS: u8 = 50;
/// For a connection that costs more than most, and for all while the pool is nearly full.
const IDLE_SWEEPS_UNDER_PRESSURE: u8 = 2;

#[derive(Clone, Debug)]
pub struct PoolOptions {
    pub workers: usize,
    /// For the process; zero is no limit.
    pub max_idle: usize,
    /// For the process; zero is no limit.
    pub max_idle_per_peer: usize,
    pub dialer: Dialer,
}

#[derive(Debug)]
pub struct Pool {
    pub(super) options: PoolOptions,
    worker: usize,
    max_idle: usize,
    max_idle_per_peer: usize,
    /// How many HTTP/1 connections are idle. After a peer has gone, it is too high until the next sweep.
    idle: AtomicUsize,
    /// The peers that have connections here. The sweeper runs while there are any.
    peers: Mutex<Vec<Weak<Peer>>>,
}

impl Pool {
    pub fn new(options: PoolOptions, worker: usize) -> Self {
        let share = |limit: usize| if limit == 0 { usize::MAX } else { limit.div_ceil(options.workers.max(1)) };
        Self {
            worker,
            max_idle: share(options.max_idle),
            max_idle_per_peer: share(options.max_idle_per_peer),
            options,
            idle: AtomicUsize::new(0),
            peers: Mutex::default(),
        }
    }

    pub(super) fn idle_pool<'p>(&self, peer: &'p Peer) -> &'p IdlePool {
        let one_for_each_worker = || (0..self.options.workers.max(1)).map(|_| IdlePool::default()).collect();
        &peer.idle_pools.get_or_init(one_for_each_worker)[self.worker]
    }

    pub(super) fn take_http2(&self, peer: &Peer, security: Security) -> Option<http2::Stream> {
        let http2 = &mut self.idle_pool(peer).connections.lock().http2;
        http2.retain_mut(http2::Connection::is_open);
        http2.iter_mut().filter(|connection| connection.security == security).find_map(http2::Connection::stream)
    }

    pub(super) fn take_http1(
        &self,
        peer: &Peer,
        security: Security,
        must_be_open: bool,
    ) -> Option<Box<http1::Connection>> {
        let http1 = &mut self.idle_pool(peer).connections.lock().http1;
        while let Some(index) =
            http1.iter_mut().rposition(|idle| idle.security == security && idle.standing() != Standing::Sending)
        {
            let mut connection = http1.remove(index);
            self.idle.store(self.idle.load(Relaxed).saturating_sub(1), Relaxed);
            if connection.standing() == Standing::Ready && (!must_be_open || connection.is_silent()) {
                return Some(connection);
            }
        }
        None
    }

    pub(super) fn keep_http1(self: &Arc<Self>, peer: &Arc<Peer>, mut connection: Box<http1::Connection>) {
        let is_closed = connection.standing() == Standing::Closed;
        let mut kept = self.idle_pool(peer).connections.lock();
        let idle = self.idle.load(Relaxed);
        if peer.is_retired() || is_closed || idle >= self.max_idle || kept.http1.len() >= self.max_idle_per_peer {
            return;
        }
        connection.idle_sweeps = 0;
        kept.http1.push(connection);
        self.idle.store(idle + 1, Relaxed);
        self.list(peer, &mut kept);
    }

    pub(super) fn keep_http2(self: &Arc<Self>, peer: &Arc<Peer>, connection: http2::Connection) {
        let mut kept = self.idle_pool(peer).connections.lock();
        if !peer.is_retired() {
            kept.http2.push(connection);
            self.list(peer, &mut kept);
        }
    }

    fn list(self: &Arc<Self>, peer: &Arc<Peer>, kept: &mut Connections) {
        if !std::mem::replace(&mut kept.is_listed, true) {
            let mut peers = self.peers.lock();
            if peers.is_empty() {
                tokio::spawn(Arc::clone(self).sweep_until_empty());
            }
            peers.push(Arc::downgrade(peer));
        }
    }

    async fn sweep_until_empty(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if self.sweep() {
                return;
            }
        }
    }

    /// Closes what has been idle too long, and says whether nothing is left.
    fn sweep(&self) -> bool {
        let is_crowded = self.idle.load(Relaxed) >= self.max_idle / 4 * 3
            || self.options.dialer.capacity.memory.is_above(Level::Spare);
        let is_fresh = |sweeps: &mut u8, is_costly: bool| {
            *sweeps += 1;
            *sweeps <= if is_crowded || is_costly { IDLE_SWEEPS_UNDER_PRESSURE } else { IDLE_SWEEPS }
        };
        let (mut peers, mut idle) = (self.peers.lock(), 0);
        peers.retain(|peer| {
            let Some(peer) = peer.upgrade() else { return false };
            let mut kept = self.idle_pool(&peer).connections.lock();
            // Another cluster counts each open connection to a raw TCP port as traffic.
            let keeps_awake = matches!(&peer.address, Address::Remote(port) if !port.is_http);
            kept.http1.retain_mut(|connection| {
                let is_costly = keeps_awake || connection.has_large_buffers();
                connection.standing() != Standing::Closed && is_fresh(&mut connection.idle_sweeps, is_costly)
            });
            kept.http2.retain_mut(|connection| {
                connection.is_open() && (connection.is_in_use() || is_fresh(&mut connection.idle_sweeps, keeps_awake))
            });
            idle += kept.http1.len();
            if kept.http1.is_empty() && kept.http2.is_empty() {
                *kept = Connections::default();
            }
            kept.is_listed
        });
        self.idle.store(idle, Relaxed);
        peers.is_empty()
    }
}
