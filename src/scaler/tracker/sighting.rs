//! What the overview reads of a route.

use super::entry::Entry;

#[derive(Debug, Default, Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Sighting {
    pub is_awake: bool,
    pub ready_pods: u32,
    /// A request, a policy or another route's `wakeWith` asks for a pod.
    pub is_wanted: bool,
    /// A policy or another route's `wakeWith` keeps it active.
    pub is_led: bool,
    /// It has a request in flight, or had one within KEDA's default cooldown.
    pub has_traffic: bool,
}

impl Sighting {
    /// Every interceptor sees the same pods, so their numbers are not added.
    pub(super) fn with(self, entry: &Entry) -> Self {
        Self {
            is_awake: self.is_awake || entry.awake,
            ready_pods: self.ready_pods.max(entry.pods),
            is_wanted: self.is_wanted || entry.cold || entry.kept,
            is_led: self.is_led || entry.kept,
            has_traffic: self.has_traffic || entry.in_flight > 0,
        }
    }
}
