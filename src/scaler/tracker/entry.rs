//! What one interceptor last reported about one route.

use std::time::Duration;

use tokio::time::Instant;

use super::ReplicaId;

/// An idle entry is dropped when it has not been updated for this long.
pub const ENTRY_TTL: Duration = Duration::from_hours(1);

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub replica: ReplicaId,
    /// The last of the replica's full listings that named this route.
    pub round: u64,
    pub updated: Instant,
    pub in_flight: u32,
    pub total: u64,
    /// The rate as the replica works it out. It is used only for a replica that reports no total.
    pub own_rate: f64,
    pub kept: bool,
    pub cold: bool,
    pub awake: bool,
    pub pods: u32,
}

impl Entry {
    pub fn is_busy(&self) -> bool {
        self.in_flight > 0 || self.kept
    }
}
