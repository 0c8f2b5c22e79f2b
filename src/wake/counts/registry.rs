//! Every route's counts, by key.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::broadcast;

use super::RouteCounts;
use super::exposition::Exposition;
use super::route::Common;

/// A subscriber that falls further behind than this is told so, and reads every route instead.
const SIGNAL_BACKLOG: usize = 1024;
/// The default grows with the node's cores, and no request uses these maps.
const SHARDS: usize = 8;

#[derive(Debug)]
pub struct Registry {
    common: Arc<Common>,
    /// Requests never look here, because a route holds its own counts.
    current: DashMap<Arc<str>, Arc<RouteCounts>>,
    /// Routes that were deleted while they still had requests in flight.
    leaving: DashMap<Arc<str>, Arc<RouteCounts>>,
    unmatched: Arc<RouteCounts>,
}

impl Registry {
    /// `activity_pulse` makes a quick request show in `Concurrency` for a second.
    pub fn new(activity_pulse: bool) -> Self {
        let common = Arc::new(Common { activity_pulse, signals: broadcast::Sender::new(SIGNAL_BACKLOG) });
        Self {
            unmatched: Arc::new(RouteCounts::new("".into(), Arc::clone(&common))),
            common,
            current: DashMap::with_shard_amount(SHARDS),
            leaving: DashMap::with_shard_amount(SHARDS),
        }
    }

    /// The counts of `namespace/name`, which are made if need be.
    pub fn counts(&self, key: &str) -> Arc<RouteCounts> {
        let key: Arc<str> = key.into();
        let entry = self.current.entry(Arc::clone(&key)).or_insert_with(|| match self.leaving.remove(&key) {
            Some((_, returning)) => returning,
            None => Arc::new(RouteCounts::new(key, Arc::clone(&self.common))),
        });
        Arc::clone(&entry)
    }

    /// Takes a route out of [`Self::all`] now, and out of the metrics once its last request has ended.
    pub fn remove(&self, key: &str) {
        self.forget_finished();
        if let Some((key, counts)) = self.current.remove(key) {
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
        self.current.get(key).map(|counts| Arc::clone(&counts))
    }

    /// Every current route, in no order.
    pub fn all(&self) -> Vec<Arc<RouteCounts>> {
        self.current.iter().map(|counts| Arc::clone(&counts)).collect()
    }

    /// Everything that has metric series: current routes, leaving ones, and unmatched requests (empty key).
    pub fn measured(&self) -> Vec<Arc<RouteCounts>> {
        self.forget_finished();
        let mut measured = self.all();
        // A route that is deleted between the two passes would otherwise be listed twice.
        for counts in &self.leaving {
            if !measured.iter().any(|listed| Arc::ptr_eq(listed, &counts)) {
                measured.push(Arc::clone(&counts));
            }
        }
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
        self.common.signals.subscribe()
    }

    /// Starts a pass over the per-route metrics.
    pub fn exposition(&self) -> impl crate::telemetry::metrics::Source + Send + use<> {
        Exposition::new(self.measured())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Moment;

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
