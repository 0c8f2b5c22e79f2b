//! The bytes that a tunnel has given to h2 and that h2 has not yet written. h2 itself would take any amount.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;

use crate::net::memory::{Level, Memory, Reservation};

const USUAL_SIZE: usize = 64 * 1024;
/// The size while memory is short.
const SMALL_SIZE: usize = 8 * 1024;
/// What h2 spends on each frame that it holds, however small.
const FRAME_COST: usize = 256;

#[derive(Debug)]
pub(super) struct Outbox {
    memory: Memory,
    held: AtomicUsize,
    writer: AtomicWaker,
}

impl Outbox {
    pub(super) fn new(memory: Memory) -> Arc<Self> {
        Arc::new(Self { memory, held: AtomicUsize::new(0), writer: AtomicWaker::new() })
    }

    fn size(&self) -> usize {
        if self.memory.is_above(Level::Luxury) { SMALL_SIZE } else { USUAL_SIZE }
    }

    pub(super) fn has_room(&self) -> bool {
        self.held.load(SeqCst) < self.size()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.load(SeqCst) == 0
    }

    pub(super) fn poll_until(&self, cx: &mut Context<'_>, is_ready: fn(&Self) -> bool) -> Poll<()> {
        if !is_ready(self) {
            self.writer.register(cx.waker());
            if !is_ready(self) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Copies the start of `bufs`. The copy counts as held until it is dropped.
    pub(super) fn copy(self: &Arc<Self>, bufs: &[IoSlice<'_>]) -> Bytes {
        let length = bufs.iter().map(|buf| buf.len()).sum::<usize>().min(self.size());
        let mut bytes = Vec::with_capacity(length);
        for buf in bufs {
            bytes.extend_from_slice(&buf[..buf.len().min(length - bytes.len())]);
        }
        let charge = self.memory.charge(length + FRAME_COST);
        self.held.fetch_add(charge.bytes(), SeqCst);
        Bytes::from_owner(Chunk { bytes, charge, outbox: Arc::clone(self) })
    }
}

struct Chunk {
    bytes: Vec<u8>,
    charge: Reservation,
    outbox: Arc<Outbox>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.outbox.held.fetch_sub(self.charge.bytes(), SeqCst);
        self.outbox.writer.wake();
    }
}
