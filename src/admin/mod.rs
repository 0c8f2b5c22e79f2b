//! Probes, counts, metrics and the status page.

pub mod access;
pub mod busy;
pub mod interceptor;
pub mod json;
pub mod metrics;
pub mod ports;
pub mod probes;
mod queue;
pub mod reply;
pub mod server;
pub mod status;
pub mod stream;
pub mod wire;
