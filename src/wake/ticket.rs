//! What the process knows of one caller that it has admitted, and its way of sending that caller away.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::clock::Moment;
use crate::net::io::SharedSocket;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Eviction {
    #[error("the proxy is full, and this route has more than its share")]
    OverShare,
    #[error("the proxy is stopping")]
    Shutdown,
}

#[derive(Debug)]
pub struct Ticket {
    /// The key of its route's counts.
    pub(super) route: Arc<str>,
    pub(super) arrived: Moment,
    /// Its weight in its route's share of memory.
    pub(super) bytes: AtomicUsize,
    pub(super) is_held: AtomicBool,
    eviction: OnceLock<Eviction>,
    owner: Mutex<Owner>,
}

#[derive(Debug, Default)]
struct Owner {
    waker: Option<Waker>,
    socket: Option<Weak<dyn SharedSocket>>,
    /// The pod that the caller was last sent to.
    pod: Option<IpAddr>,
}

impl Ticket {
    pub(super) fn new(route: Arc<str>, arrived: Moment) -> Self {
        let (bytes, is_held, eviction, owner) = Default::default();
        Self { route, arrived, bytes, is_held, eviction, owner }
    }

    /// Resolves when the caller must go. Only the task that polled last is woken.
    pub fn poll_evicted(&self, cx: &mut Context<'_>) -> Poll<Eviction> {
        let mut owner = self.owner.lock();
        if let Some(eviction) = self.eviction.get() {
            return Poll::Ready(*eviction);
        } else if !owner.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            owner.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// For a caller that has a socket to itself, and may be stuck in a write where it cannot poll this ticket.
    pub fn abort_on_eviction(&self, socket: &Weak<dyn SharedSocket>) {
        self.owner.lock().socket = Some(Weak::clone(socket));
    }

    pub fn note_pod(&self, pod: Option<IpAddr>) {
        self.owner.lock().pod = pod;
    }

    pub(super) fn pod(&self) -> Option<IpAddr> {
        self.owner.lock().pod
    }

    pub fn is_evicted(&self) -> bool {
        self.eviction.get().is_some()
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    pub(super) fn evict(&self, why: Eviction) {
        let _ = self.eviction.set(why);
        let owner = std::mem::take(&mut *self.owner.lock());
        owner.socket.as_ref().and_then(Weak::upgrade).inspect(|socket| socket.abort());
        owner.waker.inspect(Waker::wake_by_ref);
    }
}
