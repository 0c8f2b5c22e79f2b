//! The cache's store, together with the bounds on it.

use std::sync::Arc;

use super::budget::Budget;
use super::store::Store;

/// The process's one cache. Cheap to clone.
#[derive(Clone)]
pub struct Cache {
    pub(super) store: Arc<Store>,
    pub(super) budget: Arc<Budget>,
    pub(super) max_object_size: usize,
}

impl Cache {
    /// `size` bounds all that the cache holds. An object may take at most half of it.
    pub fn new(size: usize, max_object_size: usize) -> Self {
        let max_object_size = max_object_size.min(size / 2);
        // Kept free for bodies on their way in, and evicted ones on their way out.
        let headroom = (size / 4).max(max_object_size);
        Self { store: Store::new(size - headroom), budget: Budget::new(size), max_object_size }
    }
}
