//! The process's limit on held callers.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::RouteCounts;
use crate::net::memory::{Capacity, Memory, Reservation};

/// The last eighth of the places is kept for routes that hold fewer callers than this.
const FEW_HELD: u32 = 8;

#[derive(Debug)]
pub struct WaitingRoom {
    places: Arc<Semaphore>,
    size: usize,
    memory: Memory,
}

#[derive(Debug)]
pub(super) struct Place {
    _permit: OwnedSemaphorePermit,
    _memory: Reservation,
}

impl WaitingRoom {
    pub fn new(capacity: &Capacity) -> Self {
        let size = capacity.max_held.min(Semaphore::MAX_PERMITS);
        Self { places: Arc::new(Semaphore::new(size)), size, memory: capacity.memory }
    }

    pub(super) fn enter(&self, counts: &RouteCounts, bytes: usize) -> Option<Place> {
        if self.places.available_permits() <= self.size / 8 && counts.held() >= FEW_HELD {
            return None;
        }
        let permit = Arc::clone(&self.places).try_acquire_owned().ok()?;
        Some(Place { _permit: permit, _memory: self.memory.reserve_to_wait(bytes)? })
    }
}
