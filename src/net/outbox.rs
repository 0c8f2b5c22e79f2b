//! Small writes wait until the worker has run its other ready tasks, and then go out back to back.
//!
//! A run of system calls is cheaper than the same calls among other work: the kernel's code stays in the
//! processor's caches, and a peer on the same node is woken once. An idle worker sends at once.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::IoSlice;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Wire;

/// A larger write is worth its own system call, and not worth a copy.
pub(super) const SMALL_WRITE: usize = 2048;
const BATCH_BYTES: usize = 32 * 1024;
const BUSY_BATCH: usize = 8;

#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    /// Each with the end of its part of `bytes`.
    writes: Vec<(Arc<Wire>, usize)>,
    /// The worker's task that sends them.
    sender: Option<Waker>,
    has_sender: bool,
    /// How many writes last went out together.
    last_batch: usize,
}

thread_local! {
    static OUTBOX: RefCell<Outbox> = RefCell::default();
}

pub(super) fn post(wire: &Arc<Wire>, pieces: &[IoSlice<'_>]) {
    OUTBOX.with_borrow_mut(|outbox| {
        if outbox.writes.is_empty() {
            outbox.summon_sender();
        }
        for piece in pieces {
            outbox.bytes.extend_from_slice(piece);
        }
        match outbox.writes.last_mut() {
            Some((last, end)) if Arc::ptr_eq(last, wire) => *end = outbox.bytes.len(),
            _ => outbox.writes.push((Arc::clone(wire), outbox.bytes.len())),
        }
        if outbox.bytes.len() >= BATCH_BYTES {
            outbox.send();
        }
    });
}

/// Sends everything now, for a write that must not overtake what its socket has here.
pub(super) fn flush() {
    OUTBOX.with_borrow_mut(Outbox::send);
}

/// Whether this worker's last flush held many writes.
pub(super) fn is_busy() -> bool {
    OUTBOX.with_borrow(|outbox| outbox.last_batch >= BUSY_BATCH)
}

impl Outbox {
    fn summon_sender(&mut self) {
        if let Some(sender) = &self.sender {
            sender.wake_by_ref();
        } else if !std::mem::replace(&mut self.has_sender, true) {
            tokio::spawn(poll_fn(|cx| {
                OUTBOX.with_borrow_mut(|outbox| {
                    outbox.sender.get_or_insert_with(|| cx.waker().clone());
                    outbox.send();
                });
                Poll::<()>::Pending
            }));
        }
    }

    fn send(&mut self) {
        let mut start = 0;
        self.last_batch = self.writes.len();
        for (wire, end) in self.writes.drain(..) {
            wire.send_posted(&self.bytes[start..end]);
            start = end;
        }
        self.bytes.clear();
    }
}
