//! The time and the memory that one request may take.

use std::sync::Arc;
use std::time::Duration;

use crate::http::Defaults;
use crate::net::memory::Reservation;
use crate::routing::Timeouts;
use crate::wake::{App, Pass};

/// On a route with a fallback, a wait that has no timeout of its own lasts this long.
const FALLBACK_AFTER: Duration = Duration::from_secs(30);

pub struct Limits {
    pub timeouts: Defaults,
    /// The route's own limit on a pause in the response's body. Zero is no limit.
    pub read_timeout: Option<Duration>,
    /// The app, and how long a stream from it may carry no payload before it stops counting.
    pub idle_rule: Option<(Arc<App>, Duration)>,
    pub memory: Reserved,
    /// Set once the request is to be held or forwarded.
    pub pass: Option<Pass>,
}

#[derive(Default)]
pub struct Reserved {
    /// For the client's HTTP/2 stream.
    pub stream: Option<Reservation>,
    pub forwarding: Option<Reservation>,
}

impl Limits {
    pub(super) fn new(timeouts: Defaults) -> Self {
        Self { timeouts, read_timeout: None, idle_rule: None, pass: None, memory: Reserved::default() }
    }

    /// Replaces the defaults with the timeouts that the route sets.
    pub(super) fn apply(&mut self, route: &Timeouts) {
        let timeouts = &mut self.timeouts;
        timeouts.request = route.request.unwrap_or(timeouts.request);
        timeouts.readiness = route.readiness.unwrap_or(timeouts.readiness);
        timeouts.response_header = route.response_header.unwrap_or(timeouts.response_header);
        self.read_timeout = route.read;
    }

    pub(super) fn expect_fallback(&mut self) {
        if self.timeouts.readiness.is_zero() {
            self.timeouts.readiness = FALLBACK_AFTER;
        }
    }
}
