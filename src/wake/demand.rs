//! An app's last wakes: what caused each, and how long it took.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::clock::Moment;

const KEPT_WAKES: usize = 5;
/// This is KEDA's default cooldown. After so long without demand KEDA has given up, and new demand is a new wake.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_mins(5);

/// Shortens a caller's text to at most 120 bytes of valid UTF-8, so that it can be kept in memory.
pub(super) fn excerpt(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(120)])
}

/// A description of the caller that began a wake.
#[derive(Clone, Debug, Default)]
pub struct WakeCause {
    pub method: Box<str>,
    pub path: Box<str>,
    pub user_agent: Box<str>,
}

impl WakeCause {
    pub fn new(method: &str, path: &str, user_agent: &[u8]) -> Self {
        Self {
            method: excerpt(method.as_bytes()).into(),
            path: excerpt(path.as_bytes()).into(),
            user_agent: excerpt(user_agent).into(),
        }
    }
}

/// The time from the first demand for a sleeping app until it has a ready pod.
#[derive(Debug)]
pub struct Wake {
    pub started: Moment,
    pub cause: WakeCause,
    /// Held callers renew this every few seconds.
    last_demand: AtomicU64,
    /// When a pod became ready, or `None` if the wake was abandoned first.
    ended: OnceLock<Option<Moment>>,
}

impl Wake {
    pub fn new(now: Moment, cause: WakeCause) -> Arc<Self> {
        Arc::new(Self { started: now, cause, last_demand: AtomicU64::new(now.0), ended: OnceLock::new() })
    }

    /// When the app got its pod. `None` while the wake goes on, or if it was abandoned.
    pub fn succeeded(&self) -> Option<Moment> {
        *self.ended.get()?
    }

    pub fn took(&self) -> Option<Duration> {
        Some(self.succeeded()?.since(self.started))
    }

    pub fn is_under_way(&self, now: Moment) -> bool {
        self.ended.get().is_none() && now.since(Moment(self.last_demand.load(Relaxed))) < ABANDONED_AFTER
    }
}

#[derive(Debug, Default)]
pub(super) struct Wakes {
    newest_first: VecDeque<Arc<Wake>>,
}

impl Wakes {
    /// Notes demand for an app that has no ready pod, and returns the wake that the demand belongs to.
    pub(super) fn demand(&mut self, now: Moment, cause: impl FnOnce() -> WakeCause) -> Arc<Wake> {
        if let Some(wake) = self.under_way(now) {
            wake.last_demand.fetch_max(now.0, Relaxed);
            return Arc::clone(wake);
        }
        self.end(now);
        let wake = Wake::new(now, cause());
        self.newest_first.truncate(KEPT_WAKES - 1);
        self.newest_first.reserve_exact(1);
        self.newest_first.push_front(Arc::clone(&wake));
        wake
    }

    /// Ends the newest wake: as a success if it is still under way, and otherwise as abandoned.
    pub(super) fn end(&self, now: Moment) {
        if let Some(wake) = self.newest_first.front() {
            let _ = wake.ended.set(wake.is_under_way(now).then_some(now));
        }
    }

    pub(super) fn under_way(&self, now: Moment) -> Option<&Arc<Wake>> {
        self.newest_first.front().filter(|wake| wake.is_under_way(now))
    }

    pub(super) fn newest_first(&self) -> Vec<Arc<Wake>> {
        self.newest_first.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_lasts_from_first_demand_to_the_first_pod_unless_abandoned() {
        let (mut wakes, start) = (Wakes::default(), Moment::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (second, started) in [(0, 0), (1000, 1000), (1001, 1000)] {
            assert_eq!(wakes.demand(at(second), WakeCause::default).started, at(started));
        }
        wakes.end(at(1003));
        let took: Vec<_> = wakes.newest_first().iter().map(|wake| wake.took()).collect();
        assert_eq!(took, [Some(Duration::from_secs(3)), None]);
    }
}
