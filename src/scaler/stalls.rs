//! Why wakes are stalled, as the interceptors report it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::tracker::{ReplicaId, Tracker};
use crate::admin::wire::{Report, Stall};
use crate::model::Id;

const MOST_ROUTES: usize = 4096;

#[derive(Default)]
pub(super) struct Stalls {
    reported: HashMap<Arc<str>, HashMap<ReplicaId, Stall>>,
    /// The routes whose stored condition says that they are stalled, whichever scaler wrote it.
    pub stored: HashSet<Id>,
}

impl Stalls {
    pub(super) fn record(&mut self, replica: ReplicaId, report: &Report) {
        if let Some(replicas) = self.reported.get_mut(&report.key) {
            replicas.remove(&replica);
        }
        if let Some(stall) = report.stall.as_ref().filter(|_| self.reported.len() < MOST_ROUTES) {
            self.reported.entry(Arc::clone(&report.key)).or_default().insert(replica, stall.clone());
        }
    }

    /// The stall of each route whose wake is still going on. Every scaler picks the same one of several.
    pub(super) fn current(&mut self, tracker: &Tracker) -> HashMap<Arc<str>, Stall> {
        self.reported.retain(|key, replicas| {
            replicas.retain(|replica, _| tracker.waking_replicas(key).any(|waking| waking == *replica));
            !replicas.is_empty()
        });
        let chosen = self.reported.iter().map(|(key, replicas)| (key, replicas.values().min()));
        chosen.filter_map(|(key, stall)| Some((Arc::clone(key), stall?.clone()))).collect()
    }
}
