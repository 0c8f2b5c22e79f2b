//! What is known of one interceptor, apart from its routes.

use std::time::Duration;

use tokio::time::Instant;

/// How long a stale replica casts doubt on zeros. After that it is taken for dead, so that one
/// stuck pod cannot keep every app awake.
const PATIENCE: Duration = Duration::from_mins(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReplicaId(pub(super) u32);

/// What the admin Service's EndpointSlices say of a pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Unready,
    Ready,
    Draining,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Fresh,
    Stale,
    /// Still starting, drained, or stale for too long: it has no say.
    Absent,
}

#[derive(Debug, Default)]
pub(super) struct Replica {
    /// Since when it may have had requests. `None` before that, and after its goodbye.
    pub on_duty: Option<Instant>,
    /// When its counts were last known to be complete.
    pub heard: Option<Instant>,
    pub failing: bool,
    /// Whether it appeared while this scaler was watching, so that all its requests are recent.
    pub newcomer: bool,
    pub instance: Option<String>,
    /// Counts the complete listings begun. Each entry notes the last that named it.
    pub round: u64,
    /// Entries from before this round hold the totals of an earlier process.
    pub first_round: u64,
    /// The sum over its entries.
    pub in_flight: u64,
}

impl Replica {
    pub fn standing(&self, stale_after: Duration, now: Instant) -> Standing {
        let Some(on_duty) = self.on_duty else {
            return Standing::Absent;
        };
        let fresh_until = self.heard.map(|heard| heard + stale_after);
        if fresh_until.is_some_and(|until| now < until) {
            Standing::Fresh
        } else if now < fresh_until.map_or(on_duty, |until| until.max(on_duty)) + PATIENCE {
            Standing::Stale
        } else {
            Standing::Absent
        }
    }
}
