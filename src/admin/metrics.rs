//! `/metrics`, in Prometheus' text format.

use bytes::Bytes;

use super::reply::{self, Reply};
use crate::counts::Registry;
use crate::telemetry;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The metrics that every role has.
pub fn process_wide() -> Reply {
    reply::whole(CONTENT_TYPE, telemetry::metrics::process_wide())
}

/// Those, and each route's.
pub fn with_routes(counts: &Registry) -> Reply {
    let chunks = std::iter::once(telemetry::metrics::process_wide()).chain(counts.exposition());
    reply::chunks(CONTENT_TYPE, chunks.map(Bytes::from))
}
