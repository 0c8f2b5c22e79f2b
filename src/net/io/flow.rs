//! Back-pressure on a body: its next chunk is taken only once the last has been written.
//!
//! Left alone, hyper queues up to sixteen chunks for a slow reader.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;

/// Sixteen chunks below this size are too little to be worth tracking.
const TRACKED_FROM: usize = 2048;

#[derive(Debug, Default)]
pub struct Flow(Option<Arc<Lent>>);

#[derive(Debug, Default)]
struct Lent {
    is_out: AtomicBool,
    waker: AtomicWaker,
}

impl Flow {
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(lent) = self.0.as_ref().filter(|lent| lent.is_out.load(Acquire)) {
            lent.waker.register(cx.waker());
            if lent.is_out.load(Acquire) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// The same bytes; the flow is not ready again until they are dropped.
    pub fn lend(&mut self, bytes: Bytes) -> Bytes {
        if bytes.len() < TRACKED_FROM {
            return bytes;
        }
        let lent = Arc::clone(self.0.get_or_insert_default());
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
