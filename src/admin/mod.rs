//! Probes, counts, metrics and the status page.

pub mod metrics;
pub mod reply;
pub mod server;
