//! OpenTelemetry export. It runs on threads of its own, which exist only while it is on.

mod batch;
mod collector;
mod identity;
mod metrics;
mod spans;
mod transport;

use std::time::Duration;

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::trace::SdkTracerProvider;

use super::trace::Tracer;
use collector::FLUSH_TIMEOUT;
pub use collector::{Collector, CollectorOptions, Protocol};
use identity::{resource, scope};
pub use metrics::MoreMetrics;
pub use transport::TlsOptions;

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
pub fn start(options: Options, more: Option<MoreMetrics>) -> Exporters {
    let resource = || resource(options.service_name);
    let provider = || SdkTracerProvider::builder().with_resource(resource());
    let traces = options.traces.and_then(|destination| match destination {
        Traces::Console => Some(provider().with_batch_exporter(spans::Console).build()),
        Traces::Collector(collector) => {
            Some(provider().with_batch_exporter(or_off("traces", spans::Otlp::new(*collector))?).build())
        }
    });
    let metrics = options.metrics.and_then(|collector| {
        or_off("metrics", metrics::Exporter::start(collector, resource(), options.metrics_interval, more))
    });
    Exporters { traces, _metrics: metrics }
}

/// Telemetry that cannot start must not stop the process.
fn or_off<T>(signal: &str, exporter: Result<T, impl std::fmt::Display>) -> Option<T> {
    exporter.inspect_err(|error| tracing::error!(signal, %error, "OTLP export is off")).ok()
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
