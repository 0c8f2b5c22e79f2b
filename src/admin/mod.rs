//! Probes, counts, metrics and the status page.

pub mod metrics;
pub mod probes;
mod queue;
pub mod reply;
pub mod server;
pub mod status;
