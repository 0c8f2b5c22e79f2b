//! One client's connection, as its requests see it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use tokio_util::sync::CancellationToken;

use super::permit::ConnectionPermit;
use crate::net::io::SharedSocket;
use crate::net::tls::Session;

/// Everything that touches it runs on the connection's worker, so relaxed atomics are enough.
#[derive(Debug)]
pub struct Client {
    pub address: IpAddr,
    /// It is another cluster's interceptor, and has come through the peer port.
    pub is_peer: bool,
    pub tls: Option<Session>,
    pub socket: Weak<dyn SharedSocket>,
    permit: Arc<ConnectionPermit>,
    open: AtomicU32,
    begun: AtomicU32,
    /// Woken when the last open request ends, if `awaits_idle` is set.
    idle: AtomicWaker,
    awaits_idle: AtomicBool,
    has_unread_body: AtomicBool,
}

impl Client {
    pub fn new(
        address: IpAddr,
        tls: Option<Session>,
        socket: &Arc<dyn SharedSocket>,
        permit: Arc<ConnectionPermit>,
    ) -> Self {
        Self {
            address,
            is_peer: socket.is_tunnel(),
            tls,
            socket: Arc::downgrade(socket),
            permit,
            open: AtomicU32::new(0),
            begun: AtomicU32::new(0),
            idle: AtomicWaker::new(),
            awaits_idle: AtomicBool::new(false),
            has_unread_body: AtomicBool::new(false),
        }
    }

    /// The index of the worker that serves it.
    pub fn worker(&self) -> usize {
        self.permit.worker
    }

    /// The connection is over the limit, and was accepted only to be told so.
    pub fn is_surplus(&self) -> bool {
        self.permit.is_surplus()
    }

    /// The process has been told to stop, and wants its clients to connect elsewhere.
    pub fn is_winding_down(&self) -> bool {
        self.permit.state.is_winding_down.load(Relaxed)
    }

    /// Cancelled when the connection should end as soon as it is idle.
    pub fn drain(&self) -> &CancellationToken {
        self.permit.drain()
    }

    /// The connection is neither idle nor drained until the guard drops.
    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.open.store(self.open.load(Relaxed) + 1, Relaxed);
        self.begun.store(self.begun().wrapping_add(1), Relaxed);
        OpenRequest(Arc::clone(self))
    }

    pub fn is_busy(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    /// A number that changes with every request, and is zero before the first.
    pub fn begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    /// Whether some request's body was dropped before it had been read to its end.
    pub fn has_unread_body(&self) -> bool {
        self.has_unread_body.load(Relaxed)
    }

    /// Ready while no request is open.
    pub fn poll_idle(&self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_busy() {
            return Poll::Ready(());
        }
        self.idle.register(cx.waker());
        self.awaits_idle.store(true, Relaxed);
        Poll::Pending
    }
}

/// A request, or its body, that is not over.
#[derive(Debug)]
pub struct OpenRequest(Arc<Client>);

impl OpenRequest {
    pub fn leave_body_unread(&self) {
        self.0.has_unread_body.store(true, Relaxed);
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let client = &self.0;
        let open = client.open.load(Relaxed).saturating_sub(1);
        client.open.store(open, Relaxed);
        if open == 0 && client.awaits_idle.load(Relaxed) {
            client.awaits_idle.store(false, Relaxed);
            client.idle.wake();
        }
    }
}
