//! How current the watches are and which objects have problems, for probes, pages and metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::model::{Id, Key, Kind, Problem};

/// A shared view of a source's state.
#[derive(Clone, Default)]
pub struct Health(Arc<Shared>);

#[derive(Default)]
struct Shared {
    synced: watch::Sender<bool>,
    entries: Mutex<Vec<Entry>>,
    problems: Mutex<BTreeMap<Id, Vec<Problem>>>,
}

struct Entry {
    name: String,
    state: State,
    changed: Instant,
}

/// One watch, or the manifests.
#[derive(Debug, Clone)]
pub struct Check {
    pub name: String,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// Not listed yet, with the last failure if there was one.
    Syncing(Option<String>),
    Live,
    /// An optional kind that is not installed or not permitted.
    Skipped(String),
    /// Out of touch for this long. What was last seen stays in use.
    Stale {
        since: Duration,
        cause: String,
    },
}

impl State {
    fn end_skipping(&mut self) {
        if matches!(self, Self::Skipped(_)) {
            *self = Self::Live;
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syncing(None) => f.write_str("syncing"),
            Self::Syncing(Some(cause)) => write!(f, "syncing: {cause}"),
            Self::Live => f.write_str("ok"),
            Self::Skipped(cause) => write!(f, "skipped: {cause}"),
            Self::Stale { since, cause } => write!(f, "stale for {}s: {cause}", since.as_secs()),
        }
    }
}

impl Health {
    /// Whether everything has been listed and put to use once. This never turns false again.
    pub fn is_synced(&self) -> bool {
        *self.0.synced.borrow()
    }

    /// Waits for [`Self::is_synced`].
    pub async fn synced(&self) {
        // `self` owns the sender, so the channel cannot close.
        let _ = self.0.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub fn checks(&self) -> Vec<Check> {
        let check = |entry: &Entry| {
            let mut state = entry.state.clone();
            if let State::Stale { since, .. } = &mut state {
                *since += entry.changed.elapsed();
            }
            Check { name: entry.name.clone(), state }
        };
        self.0.entries.lock().iter().map(check).collect()
    }

    /// The problems of the interceptor's objects, in order of kind and key.
    pub fn problems(&self) -> Vec<(Kind, Key, Problem)> {
        let all = self.0.problems.lock();
        all.iter()
            .flat_map(|((kind, key), problems)| problems.iter().map(|problem| (*kind, key.clone(), problem.clone())))
            .collect()
    }

    /// Replaces an object's problems, and returns those it had.
    pub fn set_problems(&self, id: &Id, problems: &[Problem]) -> Vec<Problem> {
        let mut all = self.0.problems.lock();
        if problems.is_empty() { all.remove(id) } else { all.insert(id.clone(), problems.into()) }.unwrap_or_default()
    }

    pub fn set_synced(&self) {
        self.0.synced.send_if_modified(|synced| !std::mem::replace(synced, true));
    }

    pub fn add(&self, name: String) -> Reporter {
        let mut entries = self.0.entries.lock();
        entries.push(Entry { name: name.clone(), state: State::Syncing(None), changed: Instant::now() });
        Reporter { health: self.clone(), index: entries.len() - 1, name }
    }
}

/// Updates one check, and logs each change of state once.
pub struct Reporter {
    health: Health,
    index: usize,
    pub name: String,
}

impl Reporter {
    pub fn live(&self) {
        match self.update(|_| State::Live) {
            State::Stale { .. } => tracing::info!(watch = self.name, "up to date again"),
            State::Skipped(_) => tracing::info!(watch = self.name, "now available"),
            State::Syncing(_) | State::Live => {}
        }
    }

    pub fn skipped(&self, cause: &str) {
        if !matches!(self.update(|_| State::Skipped(cause.into())), State::Skipped(_)) {
            tracing::info!(watch = self.name, cause, "skipped until it is available");
        }
    }

    /// Records that the kind exists and may not be read, even if it was skipped until now.
    pub fn denied(&self, cause: &str) {
        self.health.0.entries.lock()[self.index].state.end_skipping();
        self.failed(cause, Duration::ZERO);
    }

    /// Records a failure that began `ago`.
    pub fn failed(&self, cause: &str, ago: Duration) {
        let before = self.update(|entry| match &entry.state {
            State::Syncing(_) => State::Syncing(Some(cause.into())),
            State::Live => State::Stale { since: ago, cause: cause.into() },
            State::Stale { since, .. } => State::Stale { since: *since + entry.changed.elapsed(), cause: cause.into() },
            skipped @ State::Skipped(_) => skipped.clone(),
        });
        match before {
            State::Syncing(last) if last.as_deref() != Some(cause) => {
                tracing::warn!(watch = self.name, cause, "cannot list; not ready until it works");
            }
            State::Live => tracing::warn!(watch = self.name, cause, "out of date; keeping what was last seen"),
            _ => tracing::debug!(watch = self.name, cause, "still failing"),
        }
    }

    fn update(&self, next: impl FnOnce(&Entry) -> State) -> State {
        let entry = &mut self.health.0.entries.lock()[self.index];
        let next = next(entry);
        entry.changed = Instant::now();
        std::mem::replace(&mut entry.state, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn staleness_counts_from_the_first_failure() {
        let health = Health::default();
        let reporter = health.add("services".into());
        reporter.failed("refused", Duration::ZERO);
        assert_eq!(health.checks()[0].state.to_string(), "syncing: refused");
        reporter.live();
        reporter.failed("silent", Duration::from_secs(20));
        tokio::time::advance(Duration::from_secs(5)).await;
        reporter.failed("refused", Duration::ZERO);
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(health.checks()[0].state.to_string(), "stale for 27s: refused");
        reporter.live();
        assert_eq!(health.checks()[0].state, State::Live);
    }
}
