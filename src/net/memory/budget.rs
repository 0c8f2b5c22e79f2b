//! One budget for the memory that traffic takes, in the process and in the kernel's socket buffers.
//!
//! Traffic is charged an estimate before it uses memory. Whatever else is resident, such as the program, the routes,
//! the cache and any error in the estimates, is measured several times a second and taken off the limit. What is left
//! is the room for traffic, and each [`Level`] may fill a fixed share of it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

/// Some traffic is served even when the routes alone fill the pod.
const LEAST_ROOM: usize = 4 << 20;
const UNLIMITED: usize = usize::MAX;

/// What a reservation is for. Each value is the percentage of the room up to which it is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A new backend connection whose receive buffer the kernel may grow as it likes.
    Ample = 15,
    /// Large buffers in the process, which save CPU.
    Luxury = 35,
    /// Buffers that let a transfer go faster than the least that it needs.
    Spare = 55,
    /// Holding a request, which must leave room for forwarding it.
    Hold = 62,
    /// Keeping idle connections open.
    Idle = 68,
    Forward = 74,
    /// Holding and forwarding on a route that has less than its fair share.
    FairShare = 82,
    /// Above this, transfers that have stalled are ended.
    Critical = 87,
    /// Above this, new connections are accepted only slowly.
    Accept = 95,
}

#[derive(Debug, Default)]
struct Budget {
    limit: AtomicUsize,
    room: AtomicUsize,
    /// The charges for memory in the process.
    heap: AtomicUsize,
    /// The charges for socket buffers.
    kernel: AtomicUsize,
    streams: AtomicUsize,
    idle_connections: AtomicUsize,
    close_idle: Notify,
    end_stalled: Notify,
}

/// A handle on the budget.
#[derive(Clone, Copy, Debug)]
pub struct Memory(&'static Budget);

impl Memory {
    /// The budget lives as long as the process, so that a reservation needs no reference count.
    pub fn new(limit: Option<usize>) -> Self {
        let memory = Self(Box::leak(Box::default()));
        memory.update(limit, 0);
        memory
    }

    /// Works out the room from the limit, and from how much the process really has resident.
    pub(super) fn update(self, limit: Option<usize>, resident: usize) {
        let others = resident.saturating_sub(self.0.heap.load(Relaxed));
        self.0.limit.store(limit.unwrap_or(UNLIMITED), Relaxed);
        self.0.room.store(limit.map_or(UNLIMITED, |limit| limit.saturating_sub(others).max(LEAST_ROOM)), Relaxed);
    }

    pub fn limit(self) -> Option<usize> {
        Some(self.0.limit.load(Relaxed)).filter(|limit| *limit != UNLIMITED)
    }

    pub(super) fn room(self) -> usize {
        self.0.room.load(Relaxed)
    }

    /// The charges in the process, and those in the kernel.
    pub(super) fn charged(self) -> (usize, usize) {
        (self.0.heap.load(Relaxed), self.0.kernel.load(Relaxed))
    }

    fn used(self) -> usize {
        let (heap, kernel) = self.charged();
        heap + kernel
    }

    fn ceiling(self, level: Level) -> usize {
        self.room() / 100 * level as usize
    }

    /// How much more can be reserved at this level.
    pub fn free(self, level: Level) -> usize {
        self.ceiling(level).saturating_sub(self.used())
    }

    pub fn is_above(self, level: Level) -> bool {
        self.free(level) == 0
    }

    pub(super) fn excess(self, level: Level) -> usize {
        self.used().saturating_sub(self.ceiling(level))
    }

    pub fn reserve(self, level: Level, bytes: usize) -> Option<Reservation> {
        self.has_room(level, bytes).then(|| self.charge(bytes))
    }

    /// Whether `bytes` more fit at this level. Workers may race past it by a reservation each, which the gaps
    /// between the levels absorb.
    ///
    /// A request is never refused while idle connections could make room for it. It then borrows from the levels
    /// above its own until they have closed.
    pub fn has_room(self, level: Level, bytes: usize) -> bool {
        if level as usize >= Level::Hold as usize && self.free(Level::Hold) < bytes && self.has_idle_connections() {
            let is_needed = self.free(level) < bytes || self.free(Level::Idle) < bytes;
            if is_needed {
                self.close_idle_connections(bytes.div_ceil(super::cost::CONNECTION));
                return self.free(Level::Accept) >= bytes;
            }
        }
        self.free(level) >= bytes
    }

    /// Charges for memory in the process that cannot be refused. Later reservations then fail sooner.
    pub fn charge(self, bytes: usize) -> Reservation {
        Reservation::new(&self.0.heap, bytes)
    }

    /// The same for a socket's buffer.
    pub fn charge_kernel(self, bytes: usize) -> Reservation {
        Reservation::new(&self.0.kernel, bytes)
    }

    /// Counts an HTTP/2 stream that may receive a body, until the result is dropped.
    pub fn count_stream(self) -> Reservation {
        Reservation::new(&self.0.streams, 1)
    }

    /// The window that each such stream can have, if all of them together are to fit when they fill it.
    pub fn window_for_each_stream(self) -> usize {
        self.ceiling(Level::Luxury) / self.0.streams.load(Relaxed).max(1)
    }

    pub fn has_idle_connections(self) -> bool {
        self.0.idle_connections.load(Relaxed) > 0
    }

    /// Asks the connections that have been idle for longest to close.
    pub fn close_idle_connections(self, count: usize) {
        (0..count.min(self.0.idle_connections.load(Relaxed))).for_each(|_| self.0.close_idle.notify_one());
    }

    /// A connection awaits this while it is idle, and closes gracefully when it resolves.
    pub async fn wants_idle_closed(self) {
        let _counted = Reservation::new(&self.0.idle_connections, 1);
        // A permit that was left over from an earlier shortage must not close the next connection to go idle.
        futures_util::FutureExt::now_or_never(self.0.close_idle.notified());
        self.0.close_idle.notified().await;
    }

    /// Ends the transfers that have been stalled for longest.
    pub(super) fn end_stalled_transfers(self, count: usize) {
        (0..count).for_each(|_| self.0.end_stalled.notify_one());
    }

    /// A transfer awaits this while it is stalled, and ends when it resolves.
    pub async fn wants_stalled_ended(self) {
        loop {
            self.0.end_stalled.notified().await;
            if self.is_above(Level::FairShare) {
                return;
            }
        }
    }
}

/// A charge, which ends when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    counter: &'static AtomicUsize,
    bytes: usize,
}

impl Reservation {
    fn new(counter: &'static AtomicUsize, bytes: usize) -> Self {
        let mut reservation = Self { counter, bytes: 0 };
        reservation.resize(bytes);
        reservation
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the charge, whether or not there is room.
    pub fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.counter.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const MB: usize = 1_000_000;

    #[test]
    fn spare_uses_and_holding_give_way_before_forwarding_does() {
        let memory = Memory::new(Some(100 * MB));
        let spare = memory.charge_kernel(55 * MB);
        assert!(memory.reserve(Level::Spare, 1).is_none());
        let _held = memory.reserve(Level::Hold, 7 * MB).unwrap();
        assert!(memory.reserve(Level::Hold, 1).is_none());
        let _forwarded = memory.reserve(Level::Forward, 12 * MB).unwrap();
        assert!(memory.reserve(Level::Forward, 1).is_none());
        drop(spare);
        assert!(memory.reserve(Level::Forward, 55 * MB).is_some());
    }

    #[test]
    fn the_room_follows_the_limit_and_what_is_resident_beyond_the_charges() {
        let memory = Memory::new(None);
        let _traffic = (memory.charge(10 * MB), memory.charge_kernel(5 * MB));
        for (limit, resident, room) in [(100, 30, 80), (100, 70, 40), (200, 70, 140), (100, 5, 100)] {
            memory.update(Some(limit * MB), resident * MB);
            assert_eq!(memory.room(), room * MB);
        }
        memory.update(Some(10 * MB), 50 * MB);
        assert_eq!(memory.room(), LEAST_ROOM);
    }

    #[test]
    fn an_idle_connection_closes_before_a_request_is_refused() {
        let memory = Memory::new(Some(100 * MB));
        let mut idle = pin!(memory.wants_idle_closed());
        assert!(idle.as_mut().now_or_never().is_none());
        let _full = memory.charge(74 * MB);
        assert!(memory.reserve(Level::Spare, 1).is_none() && idle.as_mut().now_or_never().is_none());
        assert!(memory.reserve(Level::Forward, 1).is_some() && idle.as_mut().now_or_never().is_some());
        assert!(memory.reserve(Level::Forward, 1).is_none());
    }
}
