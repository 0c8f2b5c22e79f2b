//! Shares out the process's memory and its places for held callers.
//!
//! While there is room, anyone is admitted and one route may use all of it. When there is none, a route that has less
//! than its fair share is still admitted: first from a reserve, and then in place of a caller of the largest route.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::RouteCounts;
use super::shares::Shares;
use super::ticket::{Eviction, Ticket};
use crate::clock::Moment;
use crate::net::memory::{Capacity, Level, Memory, Reservation};

/// Working out the shares takes a pass over all callers, so in a flood it is done only this often.
const SHARES_LAST: Duration = Duration::from_millis(10);

const ALWAYS_FORWARDED: u32 = 4;

type Tickets = Mutex<Slab<Arc<Ticket>>>;

#[derive(Debug)]
pub struct Admission {
    memory: Memory,
    max_held: usize,
    held: AtomicUsize,
    /// One list for each worker, so that a lock is contended only while the process is full.
    tickets: Box<[Tickets]>,
    /// By [`Resource`], each with the time at which it was worked out.
    shares: Mutex<[(Moment, Shares); 2]>,
    is_closed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Memory,
    Places,
}

impl Resource {
    fn used_by(self, ticket: &Ticket) -> usize {
        match self {
            _ if ticket.is_evicted() => 0,
            Self::Memory => ticket.bytes.load(Relaxed),
            Self::Places => usize::from(ticket.is_held()),
        }
    }
}

impl Admission {
    /// It lives as long as the process, so that a pass needs no reference count.
    pub fn new(capacity: &Capacity, workers: usize) -> &'static Self {
        Box::leak(Box::new(Self {
            memory: capacity.memory,
            max_held: capacity.max_held,
            held: AtomicUsize::new(0),
            tickets: (0..workers.max(1)).map(|_| Tickets::default()).collect(),
            shares: Mutex::default(),
            is_closed: AtomicBool::new(false),
        }))
    }

    /// Enters a caller of the route with this key. `bytes` is the memory that its connection already takes.
    pub fn enter(&'static self, worker: usize, route: &Arc<str>, arrived: Moment, bytes: usize) -> Pass {
        let ticket = Arc::new(Ticket::new(Arc::clone(route), arrived));
        ticket.bytes.store(bytes, Relaxed);
        let list = &self.tickets[worker % self.tickets.len()];
        let slot = list.lock().insert(Arc::clone(&ticket));
        Pass { admission: self, list, slot, ticket }
    }

    /// The route's key and the pod of each caller that arrived at least `time` ago and has been sent to one.
    pub fn open_for(&self, time: Duration) -> Vec<(Arc<str>, IpAddr)> {
        let (now, mut open) = (Moment::now(), Vec::new());
        for list in &self.tickets {
            let list = list.lock();
            let old = list.iter().map(|(_, ticket)| ticket).filter(|ticket| now.since(ticket.arrived) >= time);
            open.extend(old.filter_map(|ticket| Some((Arc::clone(&ticket.route), ticket.pod()?))));
        }
        open
    }

    /// Sends away every caller that is held, and any that would be from now on.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        for list in &self.tickets {
            list.lock()
                .iter()
                .filter(|(_, ticket)| ticket.is_held())
                .for_each(|(_, ticket)| ticket.evict(Eviction::Shutdown));
        }
    }

    /// Whether `ticket`'s route is within its fair share with `amount` more. If it is and `must_evict` is set, a
    /// caller of the largest route goes: the newest that is held, or else the newest.
    fn claim_share(&self, resource: Resource, ticket: &Ticket, amount: usize, must_evict: bool) -> bool {
        let (now, (worked_out, shares)) = (Moment::now(), &mut self.shares.lock()[resource as usize]);
        if now >= *worked_out + SHARES_LAST {
            (*worked_out, *shares) = (now, Shares::default());
            for list in &self.tickets {
                let list = list.lock();
                let others =
                    list.iter().map(|(_, other)| other).filter(|other| !std::ptr::eq(Arc::as_ptr(other), ticket));
                for (other, used) in others.map(|other| (other, resource.used_by(other))).filter(|(_, used)| *used > 0)
                {
                    shares.add(&other.route, used);
                }
            }
        }
        let Some(donor) = shares.donor_for(&ticket.route, amount).cloned() else { return false };
        if must_evict {
            let rank = |other: &Arc<Ticket>| (other.is_held(), other.arrived);
            let newest = |list: &Tickets| {
                let list = list.lock();
                let theirs = list.iter().map(|(_, other)| other).filter(|other| other.route == donor);
                theirs.filter(|other| resource.used_by(other) > 0).max_by_key(|other| rank(other)).cloned()
            };
            if let Some(evicted) = self.tickets.iter().filter_map(newest).max_by_key(rank) {
                shares.remove(&donor, resource.used_by(&evicted));
                evicted.evict(Eviction::OverShare);
            }
        }
        shares.add(&ticket.route, amount);
        true
    }
}

/// A caller's entry in the process's lists, for as long as it is held or served.
#[derive(Debug)]
pub struct Pass {
    admission: &'static Admission,
    list: &'static Tickets,
    slot: usize,
    ticket: Arc<Ticket>,
}

impl Pass {
    pub fn ticket(&self) -> &Arc<Ticket> {
        &self.ticket
    }

    /// Whether the caller may take `bytes` more in order to be forwarded. It then charges for them as it uses them.
    pub fn may_forward(&self, bytes: usize, counts: &RouteCounts) -> bool {
        // Held callers free their memory only by being served, so even a route over its share gets a few through.
        let is_stuck = || self.ticket.is_held() && counts.in_flight().saturating_sub(counts.held()) < ALWAYS_FORWARDED;
        let is_admitted =
            self.has_room(Level::Forward, bytes) || (is_stuck() && self.admission.memory.free(Level::Critical) > bytes);
        if is_admitted {
            self.ticket.bytes.fetch_add(bytes, Relaxed);
        }
        is_admitted
    }

    /// A place among the held callers, with `bytes` more of memory.
    pub(super) fn hold(&self, bytes: usize) -> Option<Place> {
        let Self { admission, ticket, .. } = self;
        if admission.is_closed.load(Relaxed) || !self.has_room(Level::Hold, bytes) {
            return None;
        }
        let is_full = admission.held.fetch_add(1, Relaxed) >= admission.max_held;
        let place = Place { admission, ticket: Arc::clone(ticket), _memory: admission.memory.charge(bytes) };
        if is_full && !admission.claim_share(Resource::Places, ticket, 1, true) {
            return None;
        }
        ticket.is_held.store(true, Relaxed);
        Some(place)
    }

    /// Anyone has room up to the `usual` level. The gap up to [`Level::FairShare`] is for routes within their share.
    fn has_room(&self, usual: Level, bytes: usize) -> bool {
        let (Self { admission, ticket, .. }, memory) = (self, self.admission.memory);
        // With no other caller here, no route has too much and nobody can give way.
        let is_alone = || admission.tickets.iter().map(|list| list.lock().len()).sum::<usize>() == 1;
        let amount = || ticket.bytes.load(Relaxed) + bytes;
        memory.has_room(usual, bytes.max(1))
            || admission.claim_share(Resource::Memory, ticket, amount(), memory.free(Level::FairShare) <= bytes)
            || is_alone()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut list = self.list.lock();
        list.try_remove(self.slot);
        if list.is_empty() && list.capacity() > 1024 {
            *list = Slab::new();
        }
    }
}

#[derive(Debug)]
pub(super) struct Place {
    admission: &'static Admission,
    ticket: Arc<Ticket>,
    _memory: Reservation,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.ticket.is_held.store(false, Relaxed);
        self.admission.held.fetch_sub(1, Relaxed);
    }
}
