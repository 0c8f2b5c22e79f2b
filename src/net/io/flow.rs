//! Back-pressure on a body: its next chunk is taken only once the last has been written.
//!
//! Left alone, hyper queues up to sixteen chunks for a slow reader, and h2 queues any number.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;

/// Tracking a chunk costs an allocation, and makes the next one wait for the write. So of chunks below this size,
/// only one in every few is tracked. They are written in order, which bounds them all.
const TRACKED_FROM: usize = 2048;
const SMALL_CHUNKS_IN_A_ROW: u8 = 8;

#[derive(Debug, Default)]
pub struct Flow {
    lent: Option<Arc<Lent>>,
    untracked: u8,
}

#[derive(Debug, Default)]
struct Lent {
    is_out: AtomicBool,
    waker: AtomicWaker,
}

impl Flow {
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(lent) = self.lent.as_ref().filter(|lent| lent.is_out.load(Acquire)) {
            lent.waker.register(cx.waker());
            if lent.is_out.load(Acquire) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Returns the same bytes. The flow is not ready again until they have been dropped.
    pub fn lend(&mut self, bytes: Bytes) -> Bytes {
        if bytes.len() < TRACKED_FROM && self.untracked < SMALL_CHUNKS_IN_A_ROW {
            self.untracked += 1;
            return bytes;
        }
        self.untracked = 0;
        let lent = Arc::clone(self.lent.get_or_insert_default());
        lent.is_out.store(true, Release);
        Bytes::from_owner(Chunk { bytes, lent })
    }
}

struct Chunk {
    bytes: Bytes,
    lent: Arc<Lent>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.lent.is_out.store(false, Release);
        self.lent.waker.wake();
    }
}
