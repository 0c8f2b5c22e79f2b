//! Logs and OpenTelemetry.
