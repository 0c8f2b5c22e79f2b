//! `/metrics`, in Prometheus' text format.

use super::reply::{self, Reply};
use crate::telemetry;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The metrics that every role has.
pub fn process_wide() -> Reply {
    reply::whole(CONTENT_TYPE, telemetry::metrics::process_wide())
}
