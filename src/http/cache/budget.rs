//! The bound on the memory that bodies take.
//!
//! A chunk is charged for as long as anything refers to it, so one that is still being filled, or was
//! evicted while a slow client reads it, counts like a stored one.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;

/// What a chunk takes beside its bytes: its owner, its place in a list, and the allocator's headers.
pub(super) const CHUNK_OVERHEAD: usize = 128;

#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    /// Copies `data`, if there is room. The original would pin a connection's whole read buffer.
    pub fn copy(self: &Arc<Self>, data: &[u8]) -> Option<Bytes> {
        let cost = data.len() + CHUNK_OVERHEAD;
        let charge = |used: usize| Some(used + cost).filter(|total| *total <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge).ok()?;
        Some(Bytes::from_owner(Chunk { data: data.into(), budget: self.clone() }))
    }
}

struct Chunk {
    data: Box<[u8]>,
    budget: Arc<Budget>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.data.len() + CHUNK_OVERHEAD, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_charged_until_its_last_reader_is_gone() {
        let budget = Budget::new(1000 + CHUNK_OVERHEAD);
        let stored = budget.copy(&[0; 1000]).unwrap();
        let reader = stored.slice(..1);
        drop(stored);
        assert!(budget.copy(b"x").is_none());
        drop(reader);
        assert!(budget.copy(&[0; 1000]).is_some());
    }
}
