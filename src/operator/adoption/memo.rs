//! What one job for a Service leaves for the next.

use std::time::Duration;

use tokio::time::Instant;

use super::guard::Labels;
use crate::operator::conditions::Condition;
use crate::operator::service_scaling::Traffic;

/// How long replicas may take to open a port before that is a fault, and before polls slow down again.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
/// How long the interceptors go on holding callers for an app that wakegate is letting go of and that has no ready pod.
const WAKE_PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone, Default)]
pub struct Memo {
    /// The answers that cost calls to the API server.
    pub answers: Answers,
    /// Since when a port, or a replica's word on it, has been awaited.
    pub awaiting_since: Option<Instant>,
    /// Since when wakegate has been letting go of the Service.
    pub leaving_since: Option<Instant>,
    /// The Ready condition, once it is known.
    pub is_ready: Option<bool>,
    /// The same for the RemoteService of the Service's name.
    pub is_import_ready: Option<bool>,
}

#[derive(Clone, Default)]
pub struct Answers {
    /// The fingerprint of the Service that these are about.
    pub about: u64,
    pub templates: Option<Vec<Labels>>,
    /// With the way of the traffic and the fingerprint of the surroundings that it was settled for.
    pub scaled: Option<((Traffic, u64), Condition)>,
    pub is_woken: bool,
}

impl Memo {
    pub fn awaits_replicas(&self) -> bool {
        self.awaiting_since.is_some_and(|since| since.elapsed() < PORT_PATIENCE)
    }

    /// Whether time alone may change what is to be done.
    pub fn has_deadline(&self) -> bool {
        self.awaiting_since.is_some() || self.leaving_since.is_some()
    }

    /// Whether the answers may go out of date with no watch to tell of it.
    pub fn needs_refresh(&self) -> bool {
        self.is_ready.or(self.is_import_ready) != Some(true) || self.answers.templates.is_some()
    }

    pub fn may_wait_for_a_pod(&mut self) -> bool {
        self.leaving_since.get_or_insert_with(Instant::now).elapsed() < WAKE_PATIENCE
    }
}
