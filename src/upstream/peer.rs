//! One place to send requests: a pod, a Service's own address, or a Service in another cluster.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::health::Health;
use super::idle_pool::IdlePool;
use super::vacancy::Vacancy;
use super::{RemotePort, ServiceAddress};
use crate::clock::Moment;

/// How long after a failed dial other pods are preferred.
const SUSPECT_FOR: Duration = Duration::from_secs(3);
const REDIAL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) enum Address {
    Pod(SocketAddr),
    Service(ServiceAddress),
    Remote(RemotePort),
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) address: Address,
    vacancy: Arc<Vacancy>,
    pub(super) health: Health,
    in_flight: AtomicU32,
    /// When it appeared, or last failed a dial.
    since: AtomicU64,
    /// The last dial failed.
    is_failing: AtomicBool,
    is_retired: AtomicBool,
    /// Its name in a cookie, worked out on first use.
    pub(super) token: OnceLock<NonZeroU64>,
    /// One for each worker, made on first use.
    pub(super) idle_pools: OnceLock<Box<[IdlePool]>>,
}

impl Peer {
    pub(super) fn new(address: Address, vacancy: &Arc<Vacancy>, answers: &Arc<AtomicU32>, now: Moment) -> Arc<Self> {
        Arc::new(Self {
            address,
            vacancy: Arc::clone(vacancy),
            health: Health::new(answers),
            in_flight: AtomicU32::new(0),
            since: AtomicU64::new(now.0),
            is_failing: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            token: OnceLock::new(),
            idle_pools: OnceLock::new(),
        })
    }

    /// Whether both belong to the same backend.
    pub(super) fn is_sibling_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.vacancy, &other.vacancy)
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.in_flight.load(SeqCst)
    }

    pub(super) fn since(&self) -> Moment {
        Moment(self.since.load(Relaxed))
    }

    pub(super) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(super) fn is_suspect(&self, now: Moment) -> bool {
        self.is_failing() && now < self.since() + SUSPECT_FOR
    }

    pub(super) fn note_connected(&self) {
        self.is_failing.store(false, Relaxed);
    }

    /// Closes its idle connections. Requests on it finish.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.idle_pools.get().into_iter().flatten().for_each(IdlePool::clear);
    }

    pub(super) fn reinstate(self: Arc<Self>, now: Moment) -> Arc<Self> {
        self.since.store(now.0, Relaxed);
        self.note_connected();
        self.health.reset();
        self.is_retired.store(false, SeqCst);
        self
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub(super) fn lease(self: &Arc<Self>, limit: u32) -> Option<Lease> {
        self.in_flight.fetch_update(SeqCst, SeqCst, |count| (count < limit).then(|| count + 1)).ok()?;
        Some(Lease { peer: Arc::clone(self) })
    }
}

/// One request's place on a peer.
#[derive(Debug)]
pub struct Lease {
    pub(super) peer: Arc<Peer>,
}

impl Lease {
    /// `None` for a lease on anything but a pod.
    pub fn pod(&self) -> Option<IpAddr> {
        match self.peer.address {
            Address::Pod(address) => Some(address.ip()),
            Address::Service(_) | Address::Remote(_) => None,
        }
    }

    /// Makes other pods preferred, and restarts the pace at which this one takes a crowd.
    pub fn note_refusal(&self, now: Moment) {
        self.peer.since.store(now.0, Relaxed);
        self.peer.is_failing.store(true, Relaxed);
    }

    /// If the peer has just failed a dial, waits until the next is due. False if it is gone by then.
    pub(super) async fn await_redial(&self) -> bool {
        let due = self.peer.since() + REDIAL_INTERVAL;
        if self.peer.is_failing() && Moment::now() < due {
            tokio::time::sleep_until(due.instant()).await;
        }
        !self.peer.is_retired()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.peer.in_flight.fetch_sub(1, SeqCst);
        self.peer.vacancy.announce();
    }
}
