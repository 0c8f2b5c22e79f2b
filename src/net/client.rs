//! One client's connection, as its requests see it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::task::AtomicWaker;

use super::accept::Seat;
use super::tls::Session;
use super::{Shortcut, Wire};

/// Everything that touches it runs on the connection's worker, so relaxed atomics are enough.
#[derive(Debug)]
pub struct Client {
    pub address: IpAddr,
    pub tls: Option<Session>,
    pub(super) seat: Seat,
    wire: Weak<Wire>,
    pub(super) is_http2: AtomicBool,
    open: AtomicU32,
    begun: AtomicU32,
    /// Woken when the last open request ends, if `awaits_quiet`.
    quiet: AtomicWaker,
    awaits_quiet: AtomicBool,
    /// The head just read had a `Content-Length`, which hyper drops beside a `Transfer-Encoding`.
    pub(super) declared_length: AtomicBool,
    /// Some request's body was not read to its end.
    pub(super) left_unread: AtomicBool,
}

impl Client {
    pub(super) fn new(address: IpAddr, tls: Option<Session>, seat: Seat, wire: &Arc<Wire>) -> Self {
        Self {
            address,
            tls,
            seat,
            wire: Arc::downgrade(wire),
            is_http2: AtomicBool::new(false),
            open: AtomicU32::new(0),
            begun: AtomicU32::new(0),
            quiet: AtomicWaker::new(),
            awaits_quiet: AtomicBool::new(false),
            declared_length: AtomicBool::new(false),
            left_unread: AtomicBool::new(false),
        }
    }

    /// The index of the worker that serves it.
    pub fn worker(&self) -> usize {
        self.seat.worker
    }

    /// The connection is over the limit, and was accepted only to be told so.
    pub fn is_surplus(&self) -> bool {
        self.seat.is_surplus
    }

    /// Whether the HTTP/1 head just read had a `Content-Length`. Ask once for each request. Unknown, and false,
    /// for a pipelined one or any after a body left unread. On those hyper lets the `Transfer-Encoding` win and
    /// then closes the connection.
    pub fn take_declared_length(&self) -> bool {
        let declared = self.declared_length.load(Relaxed);
        self.declared_length.store(false, Relaxed);
        declared
    }

    /// The connection is neither idle nor drained until the guard drops.
    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open.store(self.open.load(Relaxed) + 1, Relaxed);
        self.begun.store(self.begun().wrapping_add(1), Relaxed);
        OpenRequest(Arc::clone(self))
    }

    /// For a response's body of `length` bytes, on a backend's plain HTTP/1 connection.
    pub fn shortcut_from(&self, backend: &Weak<Wire>, length: u64) -> Option<Box<Shortcut>> {
        self.shortcut(backend, &self.wire, length)
    }

    fn shortcut(&self, from: &Weak<Wire>, to: &Weak<Wire>, length: u64) -> Option<Box<Shortcut>> {
        if self.tls.is_some() || self.is_http2.load(Relaxed) {
            return None;
        }
        Shortcut::new(from, to, length, self.seat.shared.options.capacity.memory)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    /// Changes with every request.
    pub(super) fn begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    /// Changes as requests end.
    pub(super) fn ended(&self) -> u32 {
        self.begun().wrapping_sub(self.open.load(Relaxed))
    }

    pub(super) fn wake_when_quiet(&self, waker: &std::task::Waker) {
        self.quiet.register(waker);
        self.awaits_quiet.store(true, Relaxed);
    }
}

/// A request, or its body, that is not over.
#[derive(Debug)]
pub struct OpenRequest(Arc<Client>);

impl OpenRequest {
    /// For its body of `length` bytes, to a backend's plain HTTP/1 connection.
    pub fn shortcut_to(&self, backend: &Weak<Wire>, length: u64) -> Option<Box<Shortcut>> {
        self.0.shortcut(&self.0.wire, backend, length)
    }

    pub fn leave_body_unread(&self) {
        self.0.left_unread.store(true, Relaxed);
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let client = &self.0;
        let open = client.open.load(Relaxed).saturating_sub(1);
        client.open.store(open, Relaxed);
        if open == 0 && client.awaits_quiet.load(Relaxed) {
            client.awaits_quiet.store(false, Relaxed);
            client.quiet.wake();
        }
    }
}
