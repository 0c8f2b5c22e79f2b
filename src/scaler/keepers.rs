//! Why policies keep apps awake that have no traffic, as the interceptors report it.

use std::collections::HashMap;
use std::sync::Arc;

use super::tracker::{ReplicaId, Tracker};
use crate::admin::wire::Report;

const MOST_ROUTES: usize = 16_384;

#[derive(Default)]
pub(super) struct Keepers(HashMap<Arc<str>, Vec<(ReplicaId, Arc<str>)>>);

impl Keepers {
    pub(super) fn record(&mut self, replica: ReplicaId, report: &Report) {
        if let Some(reasons) = self.0.get_mut(&report.key) {
            reasons.retain(|(other, _)| *other != replica);
        }
        if let Some(reason) = report.kept_by.as_ref().filter(|_| self.0.len() < MOST_ROUTES) {
            let reasons = self.0.entry(Arc::clone(&report.key)).or_default();
            // The replicas nearly always say the same, so they can share the text.
            let known = reasons.iter().map(|(_, known)| known).find(|known| *known == reason);
            let reason = Arc::clone(known.unwrap_or(reason));
            reasons.push((replica, reason));
        }
    }

    pub(super) fn reason(&self, key: &str, tracker: &Tracker) -> Option<Arc<str>> {
        let current = self.0.get(key)?.iter().filter(|(replica, _)| tracker.is_kept_on(key, *replica));
        current.map(|(_, reason)| reason).min().cloned()
    }

    pub(super) fn prune(&mut self, tracker: &Tracker) {
        self.0.retain(|key, reasons| {
            reasons.retain(|(replica, _)| tracker.is_kept_on(key, *replica));
            !reasons.is_empty()
        });
    }
}
