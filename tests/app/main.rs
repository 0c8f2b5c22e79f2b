//! The real binary's settings, logs, admin port and telemetry.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod live_settings;
mod logs;
mod otel;
mod settings;
mod shutdown;
mod status;
