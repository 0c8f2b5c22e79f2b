//! An app's last wakes: what caused each, where its time went, and why it stalled.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::stall::Stall;
use super::timeline::{Phase, Step, Timeline};
use crate::clock::Moment;

const KEPT_WAKES: usize = 5;
const KEPT_ROUTES: usize = 16;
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
    timeline: Timeline,
    /// Why it is not getting on, and when that was last found to be so.
    stall: Mutex<Option<(Arc<Stall>, Moment)>>,
    /// The keys of the routes that have asked for it.
    routes: Mutex<Vec<Arc<str>>>,
}

impl Wake {
    pub fn new(now: Moment, cause: WakeCause) -> Arc<Self> {
        Arc::new(Self {
            started: now,
            cause,
            last_demand: AtomicU64::new(now.0),
            ended: OnceLock::new(),
            timeline: Timeline::default(),
            stall: Mutex::default(),
            routes: Mutex::default(),
        })
    }

    pub fn last_demand(&self) -> Moment {
        Moment(self.last_demand.load(Relaxed))
    }

    pub fn routes(&self) -> Vec<Arc<str>> {
        self.routes.lock().clone()
    }

    pub(super) fn add_route(&self, key: &Arc<str>) {
        let mut routes = self.routes.lock();
        if routes.len() < KEPT_ROUTES && !routes.contains(key) {
            routes.reserve_exact(1);
            routes.push(Arc::clone(key));
        }
    }

    /// Notes a phase on the way to a ready pod. One that is seen only after the wake has ended is left out.
    pub fn mark(&self, phase: Phase, now: Moment) {
        if self.ended.get().is_none() {
            self.timeline.mark(phase, now);
        }
    }

    /// The app has answered a caller. Returns whether that was its first answer since this wake.
    pub(super) fn note_reply(&self, now: Moment) -> bool {
        let is_first = self.succeeded().is_some() && self.timeline.mark(Phase::FirstReply, now);
        if is_first {
            self.steps().last().inspect(Step::observe);
        }
        is_first
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.timeline.steps(self.started)
    }

    pub fn has_reached(&self, phase: Phase) -> bool {
        self.steps().any(|step| step.phase == phase)
    }

    /// Why it is not getting on. A wake that has ended keeps its last stall.
    pub fn stall(&self) -> Option<Arc<Stall>> {
        self.stall.lock().as_ref().map(|(stall, _)| Arc::clone(stall))
    }

    pub fn set_stall(&self, stall: Option<Stall>, as_of: Moment) {
        *self.stall.lock() = stall.map(|stall| (Arc::new(stall), as_of));
    }

    /// When it was last found to be beyond healing, if it is.
    pub(super) fn hopeless_as_of(&self) -> Option<Moment> {
        self.stall.lock().as_ref().filter(|(stall, _)| stall.is_final).map(|(_, as_of)| *as_of)
    }

    /// When the app got its pod. `None` while the wake goes on, or if it was abandoned.
    pub fn succeeded(&self) -> Option<Moment> {
        *self.ended.get()?
    }

    pub fn took(&self) -> Option<Duration> {
        Some(self.succeeded()?.since(self.started))
    }

    pub fn is_under_way(&self, now: Moment) -> bool {
        self.ended.get().is_none() && now.since(self.last_demand()) < ABANDONED_AFTER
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
        let Some(wake) = self.newest_first.front() else { return };
        let has_succeeded = wake.is_under_way(now);
        if has_succeeded {
            wake.mark(Phase::Ready, now);
            wake.steps().for_each(|step| step.observe());
        }
        let _ = wake.ended.set(has_succeeded.then_some(now));
    }

    pub(super) fn abandon(&self) {
        if let Some(wake) = self.newest_first.front() {
            let _ = wake.ended.set(None);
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
