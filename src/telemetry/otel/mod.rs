//! OpenTelemetry export. It runs on threads of its own, which exist only while it is on.

mod collector;
mod metrics;
mod spans;
mod transcode;

use std::time::Duration;

use opentelemetry::trace::TracerProvider as _;
use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

use super::trace::Tracer;
pub use collector::{Collector, CollectorOptions, Protocol, Signal};
pub use metrics::MoreMetrics;

/// How long the end of the process waits for each last export.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// What is exported, and where to.
pub struct Options {
    /// Used unless `OTEL_SERVICE_NAME` or `OTEL_RESOURCE_ATTRIBUTES` names the service.
    pub service_name: &'static str,
    pub traces: Option<Traces>,
    pub metrics: Option<Collector>,
    pub metrics_interval: Duration,
}

/// Where spans go.
pub enum Traces {
    /// One JSON object a line, on stdout.
    Console,
    Collector(Box<Collector>),
}

/// The running exporters. Dropping this sends what is left.
pub struct Exporters {
    traces: Option<SdkTracerProvider>,
    _metrics: Option<metrics::Exporter>,
}

/// Starts what `options` turns on. The process-wide metrics are exported, and after them `more`.
pub fn start(options: Options, more: Option<MoreMetrics>) -> std::io::Result<Exporters> {
    let resource = || resource(options.service_name);
    let traces = options.traces.map(|destination| {
        SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(spans::Exporter::new(destination))
            .build()
    });
    let metrics = options
        .metrics
        .map(|collector| metrics::Exporter::start(collector, &resource(), options.metrics_interval, more))
        .transpose()?;
    Ok(Exporters { traces, _metrics: metrics })
}

impl Exporters {
    /// The request path's hook, if traces are on.
    pub fn tracer(&self) -> Option<Tracer> {
        Some(Tracer::new(self.traces.as_ref()?.tracer_with_scope(scope())))
    }
}

impl Drop for Exporters {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.traces.take().map(|traces| traces.shutdown_with_timeout(FLUSH_TIMEOUT)) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION")).build()
}

/// What the standard variables say about this process, over our defaults.
fn resource(service_name: &'static str) -> Resource {
    let detected = Resource::builder().build();
    let name = Key::from_static_str("service.name");
    let chosen = detected.iter().filter(|(key, value)| {
        // The SDK's own stand-in for a missing name.
        **key != name || !value.as_str().starts_with("unknown_service")
    });
    // Replicas must differ in something, or their cumulative series overwrite each other.
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| format!("{:016x}", fastrand::u64(..)));
    Resource::builder_empty()
        .with_service_name(service_name)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("service.instance.id", instance))
        .with_attributes(chosen.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}
