//! Every route's counts, by key.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::broadcast;

use super::RouteCounts;
use super::exposition::Exposition;

/// A subscriber that falls further behind than this is told so, and reads every route instead.
const SIGNAL_BACKLOG: usize = 1024;

/// What all routes share.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) activity_pulse: bool,
    wakes: broadcast::Sender<Arc<RouteCounts>>,
}

impl Common {
    pub(super) fn signal(&self, counts: Arc<RouteCounts>) {
        // Fails only when no scaler is listening.
        let _ = self.wakes.send(counts);
    }
}

#[derive(Debug)]
pub struct Registry {
    common: Arc<Common>,
    routes: DashMap<Arc<str>, Arc<RouteCounts>>,
    /// Deleted routes that still have requests in flight.
    leaving: DashMap<Arc<str>, Arc<RouteCounts>>,
    unmatched: Arc<RouteCounts>,
}

impl Registry {
    /// `activity_pulse` makes a quick request show in `Concurrency` for a second.
    pub fn new(activity_pulse: bool) -> Self {
        let common = Arc::new(Common { activity_pulse, wakes: broadcast::Sender::new(SIGNAL_BACKLOG) });
        Self {
            unmatched: Arc::new(RouteCounts::new("".into(), Arc::clone(&common))),
            common,
            routes: DashMap::new(),
            leaving: DashMap::new(),
        }
    }

    /// The counts of `namespace/name`, made if need be.
    pub fn counts(&self, key: &str) -> Arc<RouteCounts> {
        if let Some(counts) = self.routes.get(key) {
            return Arc::clone(&counts);
        }
        let (key, counts) = self.leaving.remove(key).unwrap_or_else(|| {
            let key = Arc::<str>::from(key);
            (Arc::clone(&key), Arc::new(RouteCounts::new(key, Arc::clone(&self.common))))
        });
        Arc::clone(&self.routes.entry(key).or_insert(counts))
    }

    /// Takes a route out of [`Self::all`] now, and out of the metrics once its last request has ended.
    pub fn remove(&self, key: &str) {
        self.forget_finished();
        if let Some((key, counts)) = self.routes.remove(key) {
            counts.set_followers(&[]);
            if counts.in_flight() > 0 {
                self.leaving.insert(key, counts);
            }
        }
    }

    fn forget_finished(&self) {
        self.leaving.retain(|_, counts| counts.in_flight() > 0);
    }

    pub fn get(&self, key: &str) -> Option<Arc<RouteCounts>> {
        self.routes.get(key).map(|counts| Arc::clone(&counts))
    }

    /// Every current route, in no order.
    pub fn all(&self) -> Vec<Arc<RouteCounts>> {
        self.routes.iter().map(|entry| Arc::clone(&entry)).collect()
    }

    /// Everything that has metric series: current routes, leaving ones, and unmatched requests (empty key).
    pub fn measured(&self) -> Vec<Arc<RouteCounts>> {
        self.forget_finished();
        let mut measured = self.all();
        measured.extend(self.leaving.iter().map(|entry| Arc::clone(&entry)));
        measured.push(Arc::clone(&self.unmatched));
        measured
    }

    /// Where requests that match no route are recorded.
    pub fn unmatched(&self) -> &Arc<RouteCounts> {
        &self.unmatched
    }

    /// Yields a route the moment it needs waking: a request found it without a ready pod (repeated at most
    /// every 100 ms), or it or a route that names it in `wakeWith` got a request after a quiet spell.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<RouteCounts>> {
        self.common.wakes.subscribe()
    }

    /// The per-route Prometheus families as text, in chunks that are each quick to make.
    pub fn exposition(&self) -> impl Iterator<Item = String> + Send + use<> {
        Exposition::new(self.measured())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counts::Moment;

    #[test]
    fn a_deleted_route_keeps_its_series_until_its_last_request_ends() {
        let registry = Registry::new(true);
        let request = registry.counts("a/b").begin(Moment::now(), true, || ([127, 0, 0, 1].into(), b""));
        registry.remove("a/b");
        assert!(registry.all().is_empty());
        let gauge = r#"interceptor_request_concurrency{route_name="b",route_namespace="a"} 1"#;
        assert!(registry.exposition().collect::<String>().contains(gauge));
        drop(request);
        assert!(!registry.exposition().collect::<String>().contains(r#"route_name="b""#));
    }
}
