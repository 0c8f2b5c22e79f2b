//! What is known of one interceptor, apart from its routes.

use std::time::Duration;

use tokio::time::Instant;

/// After this long, a stale replica is left out, so that one stuck pod cannot keep every app awake.
/// It is shorter than the cooldown that KEDA has by default.
pub(super) const STALE_LIMIT: Duration = Duration::from_mins(3);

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
pub(super) enum Freshness {
    Fresh,
    /// The replica may have requests, but has not answered lately. Its last counts are used.
    Stale,
    /// The replica is still starting, has drained, or has been stale for too long. Its counts are not used.
    Absent,
}

#[derive(Debug, Default)]
pub(super) struct Replica {
    /// Since when it may have had requests. `None` before that, and after its goodbye.
    pub serving_since: Option<Instant>,
    /// When its counts were last known to be complete.
    pub heard: Option<Instant>,
    pub failing: bool,
    /// Whether it appeared while this scaler was watching, so that all its requests are recent.
    pub newcomer: bool,
    /// Whether it tells which routes have a ready pod.
    pub reports_awake: bool,
    pub instance: Option<String>,
    /// Counts the complete listings begun. Each entry notes the last that named it.
    pub round: u64,
    /// Entries from before this round hold the totals of an earlier process.
    pub first_round: u64,
    /// The sum over its entries.
    pub in_flight: u64,
}

impl Replica {
    pub fn freshness(&self, stale_after: Duration, now: Instant) -> Freshness {
        let Some(serving_since) = self.serving_since else {
            return Freshness::Absent;
        };
        let fresh_until = self.heard.map(|heard| heard + stale_after);
        if fresh_until.is_some_and(|until| now < until) {
            Freshness::Fresh
        } else if now < fresh_until.map_or(serving_since, |until| until.max(serving_since)) + STALE_LIMIT {
            Freshness::Stale
        } else {
            Freshness::Absent
        }
    }
}
