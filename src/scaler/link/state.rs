//! What a link remembers between connections, and how it reports success and failure.

use std::{net::SocketAddr, sync::Arc};

use tokio::time::Instant;
use tracing::{debug, info, warn};

use crate::{
    net::BoxError,
    scaler::{Scaler, metrics::METRICS, tracker::ReplicaId},
    telemetry::log::clipped_causes,
};

/// A parser's message may quote the whole of an interceptor's reply.
const LONGEST_CAUSE: usize = 200;

pub struct Link {
    pub(super) scaler: Arc<Scaler>,
    pub(super) replica: ReplicaId,
    pub(super) address: SocketAddr,
    /// Whether the present run of failures has been logged.
    reported: bool,
    /// When the present connection first delivered all counts.
    pub(super) working_since: Option<Instant>,
    /// How the counts last came: by "stream" or by "poll".
    by: &'static str,
    /// The process that last said hello, and the one that last said goodbye.
    pub(super) instance: Option<String>,
    pub(super) drained: Option<String>,
}

impl Link {
    pub fn new(scaler: Arc<Scaler>, replica: ReplicaId, address: SocketAddr) -> Self {
        Self { scaler, replica, address, reported: false, working_since: None, by: "", instance: None, drained: None }
    }

    /// Records a complete set of counts, whose fetch began at `started`.
    pub(super) fn fetched(&mut self, started: Instant, by: &'static str) {
        METRICS.fetch_duration.observe(started.elapsed().as_secs_f64());
        if self.working_since.is_none() || self.by != by {
            self.by = by;
            self.working_since = Some(Instant::now());
            self.reported = false;
            self.scaler.fleet_changed.notify_one();
            info!(address = %self.address, by, "following an interceptor");
        }
    }

    pub(super) fn failed(&mut self, failure: &BoxError) {
        let error = clipped_causes(failure.as_ref(), LONGEST_CAUSE);
        let expected = self.scaler.update(|state| state.tracker.fail(self.replica));
        if expected {
            METRICS.fetch_errors.inc();
        }
        if expected && !self.reported {
            self.reported = true;
            warn!(address = %self.address, error, "cannot get an interceptor's counts");
        } else {
            debug!(address = %self.address, error, "cannot get an interceptor's counts");
        }
    }
}
