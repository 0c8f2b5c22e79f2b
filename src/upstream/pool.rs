//! Connections kept for reuse. They hang on the peer that they lead to, apart for each worker.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Protocol;
use super::http1::Standing;
use super::peer::{Lease, Peer};
use super::{Connection, Transport, http1, http2};
use crate::net::Memory;
use crate::net::tls::{Alpn, Connector};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Below the 60 to 75 s after which common servers close, so that the close rarely races with a request.
const IDLE_SWEEPS: u8 = 50;
/// For a connection whose buffers have grown, and for all while the pool is nearly full.
const IDLE_SWEEPS_UNDER_PRESSURE: u8 = 2;

#[derive(Clone, Debug)]
pub struct PoolOptions {
    pub workers: usize,
    /// For the process; zero is no limit.
    pub max_idle: usize,
    /// For the process; zero is no limit.
    pub max_idle_per_peer: usize,
    pub memory: Memory,
    pub tls: Connector,
}

/// One worker's connections.
#[derive(Debug)]
pub struct Pool {
    pub(super) options: PoolOptions,
    worker: usize,
    max_idle: usize,
    max_idle_per_peer: usize,
    /// Too high for up to one sweep after a peer has gone.
    idle: AtomicUsize,
    /// The peers that have connections here. The sweeper runs while there are any.
    stocked: Mutex<Vec<Weak<Peer>>>,
}

/// One worker's connections to one peer. Only a peer's removal takes the lock from another thread.
#[derive(Debug, Default)]
pub(super) struct Shelf {
    stock: Mutex<Stock>,
    /// Held while dialling what may be HTTP/2, where one connection can serve everyone who waits.
    pub(super) dialling: tokio::sync::Mutex<()>,
    /// The peer chose HTTP/1.1 in its last TLS handshake.
    pub(super) chose_http1: AtomicBool,
}

#[derive(Debug, Default)]
struct Stock {
    /// Idle, the most recently used last.
    #[expect(clippy::vec_box, reason = "a connection is boxed for its whole life, to move cheaply")]
    http1: Vec<Box<http1::Connection>>,
    /// Idle or not.
    http2: Vec<http2::Connection>,
    is_listed: bool,
}

impl Shelf {
    pub(super) fn clear(&self) {
        let mut stock = self.stock.lock();
        stock.http1.clear();
        stock.http2.clear();
    }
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
            stocked: Mutex::default(),
        }
    }

    pub(super) fn shelf<'p>(&self, peer: &'p Peer) -> &'p Shelf {
        &peer.shelves.get_or_init(|| (0..self.options.workers.max(1)).map(|_| Shelf::default()).collect())[self.worker]
    }

    /// A connection that is open already. For a request that cannot be sent twice, `is_precious` spends a
    /// system call on making sure that the backend has not just closed it.
    pub fn reuse(&self, lease: &Lease, transport: &Transport<'_>, is_precious: bool) -> Option<Connection> {
        let mut stock = self.shelf(&lease.peer).stock.lock();
        let security = transport.security();
        if transport.versions != Alpn::Http1 {
            stock.http2.retain_mut(http2::Connection::is_open);
            let mut matching = stock.http2.iter_mut().filter(|connection| connection.security == security);
            if let Some(stream) = matching.find_map(http2::Connection::stream) {
                return Some(Connection { protocol: Protocol::Http2(stream), is_reused: true });
            }
        }
        if transport.versions == Alpn::Http2 {
            return None;
        }
        while let Some(index) =
            stock.http1.iter_mut().rposition(|idle| idle.security == security && idle.standing() != Standing::Sending)
        {
            let mut connection = stock.http1.remove(index);
            self.idle.store(self.idle.load(Relaxed).saturating_sub(1), Relaxed);
            if connection.standing() == Standing::Ready && (!is_precious || connection.is_silent()) {
                return Some(Connection { protocol: Protocol::Http1(connection), is_reused: true });
            }
        }
        None
    }

    pub(super) fn keep_http1(self: &Arc<Self>, peer: &Arc<Peer>, mut connection: Box<http1::Connection>) {
        let is_closed = connection.standing() == Standing::Closed;
        let mut stock = self.shelf(peer).stock.lock();
        let idle = self.idle.load(Relaxed);
        if peer.is_retired() || is_closed || idle >= self.max_idle || stock.http1.len() >= self.max_idle_per_peer {
            return;
        }
        connection.idle_sweeps = 0;
        stock.http1.push(connection);
        self.idle.store(idle + 1, Relaxed);
        self.list(peer, &mut stock);
    }

    pub(super) fn keep_http2(self: &Arc<Self>, peer: &Arc<Peer>, connection: http2::Connection) {
        let mut stock = self.shelf(peer).stock.lock();
        if !peer.is_retired() {
            stock.http2.push(connection);
            self.list(peer, &mut stock);
        }
    }

    fn list(self: &Arc<Self>, peer: &Arc<Peer>, stock: &mut Stock) {
        if !std::mem::replace(&mut stock.is_listed, true) {
            let mut stocked = self.stocked.lock();
            if stocked.is_empty() {
                tokio::spawn(Arc::clone(self).sweep_until_empty());
            }
            stocked.push(Arc::downgrade(peer));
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
        let is_crowded =
            self.idle.load(Relaxed) >= self.max_idle / 4 * 3 || self.options.memory.reserve_spare(0).is_none();
        let is_fresh = |sweeps: &mut u8, is_wide: bool| {
            *sweeps += 1;
            *sweeps <= if is_crowded || is_wide { IDLE_SWEEPS_UNDER_PRESSURE } else { IDLE_SWEEPS }
        };
        let (mut stocked, mut idle) = (self.stocked.lock(), 0);
        stocked.retain(|peer| {
            let Some(peer) = peer.upgrade() else { return false };
            let mut stock = self.shelf(&peer).stock.lock();
            stock.http1.retain_mut(|connection| {
                let is_wide = connection.is_wide();
                connection.standing() != Standing::Closed && is_fresh(&mut connection.idle_sweeps, is_wide)
            });
            stock.http2.retain_mut(|connection| {
                connection.is_open() && (connection.is_in_use() || is_fresh(&mut connection.idle_sweeps, false))
            });
            idle += stock.http1.len();
            if stock.http1.is_empty() && stock.http2.is_empty() {
                *stock = Stock::default();
            }
            stock.is_listed
        });
        self.idle.store(idle, Relaxed);
        stocked.is_empty()
    }
}
