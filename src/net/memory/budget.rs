//! One budget for the memory that traffic takes, so that the process sheds load instead of being killed.
//!
//! Amounts are estimates of the worst case, reserved before the memory is used.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const KIB: usize = 1024;

#[derive(Debug)]
struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// A handle on the budget. Without a limit, every reservation is granted and costs nothing.
#[derive(Clone, Copy, Debug)]
pub struct Memory(Option<&'static Budget>);

impl Memory {
    /// An open connection with nothing to do.
    pub const CONNECTION: usize = 4 * KIB;
    /// hyper's buffers and a request's state, on a client's HTTP/1 connection in use.
    pub const HTTP1: usize = 12 * KIB;
    /// An HTTP/1 connection to a backend, idle or not.
    pub const BACKEND: usize = 20 * KIB;
    pub const HTTP2: usize = 48 * KIB;
    /// A request on an HTTP/2 connection, without its body.
    pub const STREAM: usize = 4 * KIB;
    pub const TLS: usize = 24 * KIB;
    /// The narrow chunks of a forwarded request's bodies.
    pub const CHUNKS: usize = 12 * KIB;

    /// Lives as long as the process, so that a reservation needs no reference count.
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self(limit.map(|limit| &*Box::leak(Box::new(Budget { limit, used: AtomicUsize::new(0) }))))
    }

    /// For serving a request.
    pub fn reserve(self, bytes: usize) -> Option<Reservation> {
        self.reserve_within(bytes, 8)
    }

    /// For waiting, which must leave room for the requests that can be served.
    pub fn reserve_to_wait(self, bytes: usize) -> Option<Reservation> {
        self.reserve_within(bytes, 6)
    }

    /// For what is only faster or nicer.
    pub fn reserve_spare(self, bytes: usize) -> Option<Reservation> {
        self.reserve_within(bytes, 5)
    }

    /// For what is spare and also large.
    pub fn reserve_luxury(self, bytes: usize) -> Option<Reservation> {
        self.reserve_within(bytes, 4)
    }

    fn reserve_within(self, bytes: usize, eighths: usize) -> Option<Reservation> {
        let reservation = self.charge(bytes);
        self.0.is_none_or(|budget| budget.used.load(Relaxed) <= budget.limit / 8 * eighths).then_some(reservation)
    }

    /// For what is already in use and cannot be refused. It makes later reservations fail sooner.
    pub fn charge(self, bytes: usize) -> Reservation {
        if let Some(budget) = self.0 {
            budget.used.fetch_add(bytes, Relaxed);
        }
        Reservation { memory: self, bytes }
    }

    /// A window grows with the budget, and more slowly, so that more memory always means more streams.
    fn window(self, share: usize, least: u32) -> u32 {
        const MOST: u32 = 256 * 1024;
        self.0
            .and_then(|budget| u32::try_from(budget.limit / share).ok())
            .map_or(MOST, |window| window.clamp(least, MOST))
    }

    /// The HTTP/2 window of a client's stream, which is how much of its body can pile up here.
    pub fn stream_window(self) -> u32 {
        self.window(4096, 65_535)
    }

    /// The same for a backend's stream. Backends are near, so a small window slows them less.
    pub fn backend_window(self) -> u32 {
        self.window(8192, 32 * 1024)
    }

    /// What forwarding one request can take, beside its connections.
    pub fn exchange(self, may_be_http2: bool, has_body: bool) -> usize {
        let windows = usize::from(may_be_http2) * (1 + usize::from(has_body));
        Self::CHUNKS + windows * self.backend_window() as usize
    }
}

#[derive(Debug)]
#[must_use]
pub struct Reservation {
    memory: Memory,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(budget) = self.memory.0 {
            budget.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_uses_and_waiting_give_way_before_serving_does() {
        let memory = Memory::new(Some(400));
        let spare = memory.reserve_spare(250).unwrap();
        assert!(memory.reserve_spare(1).is_none());
        let _waiting = memory.reserve_to_wait(50).unwrap();
        assert!(memory.reserve_to_wait(1).is_none());
        let _serving = memory.reserve(100).unwrap();
        assert!(memory.reserve(1).is_none());
        drop(spare);
        assert!(memory.reserve(200).is_some());
    }
}
