//! Logs, process metrics and OpenTelemetry.

pub mod log;
pub mod metrics;
pub mod otel;
pub mod trace;
