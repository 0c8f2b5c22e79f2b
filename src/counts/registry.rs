//! Every route's counts, by key.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::RwLock;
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
    /// No request takes this lock: a route holds its counts.
    routes: RwLock<Routes>,
    unmatched: Arc<RouteCounts>,
}

/// In the order of their making, so that a pass over all of them walks memory from front to back.
#[derive(Debug, Default)]
struct Routes {
    current: IndexMap<Arc<str>, Arc<RouteCounts>, RandomState>,
    /// Deleted, and with requests still in flight.
    leaving: IndexMap<Arc<str>, Arc<RouteCounts>, RandomState>,
}

impl Routes {
    fn forget_finished(&mut self) {
        self.leaving.retain(|_, counts| counts.in_flight() > 0);
    }
}

impl Registry {
    /// `activity_pulse` makes a quick request show in `Concurrency` for a second.
    pub fn new(activity_pulse: bool) -> Self {
        let common = Arc::new(Common { activity_pulse, wakes: broadcast::Sender::new(SIGNAL_BACKLOG) });
        Self {
            unmatched: Arc::new(RouteCounts::new("".into(), Arc::clone(&common))),
            common,
            routes: RwLock::default(),
        }
    }

    pub fn reserve(&self, routes: usize) {
        self.routes.write().current.reserve(routes);
    }

    /// The counts of `namespace/name`, made if need be.
    pub fn counts(&self, key: &str) -> Arc<RouteCounts> {
        let Routes { current, leaving } = &mut *self.routes.write();
        Arc::clone(current.entry(key.into()).or_insert_with_key(|key| {
            let new = || Arc::new(RouteCounts::new(Arc::clone(key), Arc::clone(&self.common)));
            leaving.swap_remove(key).unwrap_or_else(new)
        }))
    }

    /// Takes a route out of [`Self::all`] now, and out of the metrics once its last request has ended.
    pub fn remove(&self, key: &str) {
        let mut routes = self.routes.write();
        routes.forget_finished();
        if let Some((key, counts)) = routes.current.swap_remove_entry(key) {
            counts.set_followers(&[]);
            if counts.in_flight() > 0 {
                routes.leaving.insert(key, counts);
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<Arc<RouteCounts>> {
        self.routes.read().current.get(key).cloned()
    }

    /// Every current route, in no order.
    pub fn all(&self) -> Vec<Arc<RouteCounts>> {
        self.routes.read().current.values().cloned().collect()
    }

    /// Everything that has metric series: current routes, leaving ones, and unmatched requests (empty key).
    pub fn measured(&self) -> Vec<Arc<RouteCounts>> {
        let mut routes = self.routes.write();
        routes.forget_finished();
        routes.current.values().chain(routes.leaving.values()).chain([&self.unmatched]).cloned().collect()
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

    /// Starts a pass over the per-route metrics.
    pub fn exposition(&self) -> impl crate::telemetry::metrics::Source + Send + use<> {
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
        assert!(crate::telemetry::metrics::Text::chunks(registry.exposition()).collect::<String>().contains(gauge));
        drop(request);
        assert!(
            !crate::telemetry::metrics::Text::chunks(registry.exposition())
                .collect::<String>()
                .contains(r#"route_name="b""#)
        );
    }
}
