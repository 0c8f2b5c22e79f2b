//! Sends batches of finished spans. The SDK calls this on its own thread, behind a bounded queue.

use std::io::Write;

use opentelemetry_otlp::{Compression, ExporterBuildError, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

use super::collector::{Collector, CollectorOptions, Transport};

/// The OTLP exporter, run on the collector's runtime and with its failures logged and counted.
pub struct Otlp {
    exporter: opentelemetry_otlp::SpanExporter,
    collector: Collector,
}

impl Otlp {
    /// The exporter reads the variables for headers itself.
    pub fn new(collector: Collector) -> Result<Self, ExporterBuildError> {
        let CollectorOptions { ref endpoint, gzip, timeout, .. } = collector.options;
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let exporter = match &collector.transport {
            Transport::Http(http) => {
                let builder =
                    builder.with_http().with_http_client((**http).clone()).with_endpoint(endpoint.to_string());
                let builder = builder.with_protocol(opentelemetry_otlp::Protocol::HttpBinary).with_timeout(timeout);
                if gzip { builder.with_compression(Compression::Gzip) } else { builder }.build()
            }
            Transport::Grpc(channel) => {
                let builder = builder.with_tonic().with_channel(channel.clone()).with_timeout(timeout);
                if gzip { builder.with_compression(Compression::Gzip) } else { builder }.build()
            }
        };
        Ok(Self { exporter: exporter?, collector })
    }
}

impl std::fmt::Debug for Otlp {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The headers are credentials.
        out.debug_struct("Otlp").finish_non_exhaustive()
    }
}

impl SpanExporter for Otlp {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.collector.run(async { Ok(self.exporter.export(batch).await?) });
        sent.then_some(()).ok_or_else(|| OTelSdkError::InternalFailure("the export failed".into()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Prints one JSON object for each span on stdout.
#[derive(Debug)]
pub struct Console;

impl SpanExporter for Console {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter().try_for_each(print).map_err(|error| OTelSdkError::InternalFailure(error.to_string()))
    }
}

fn print(span: &SpanData) -> std::io::Result<()> {
    let attributes: serde_json::Map<_, _> =
        span.attributes.iter().map(|pair| (pair.key.to_string(), pair.value.to_string().into())).collect();
    let events = span
        .events
        .iter()
        .map(|event| serde_json::json!({"name": event.name, "time": jiff::Timestamp::try_from(event.timestamp).ok()}));
    let line = serde_json::json!({
        "name": span.name,
        "traceId": span.span_context.trace_id().to_string(),
        "spanId": span.span_context.span_id().to_string(),
        "parentSpanId": span.parent_span_id.to_string(),
        "start": jiff::Timestamp::try_from(span.start_time).ok(),
        "seconds": span.end_time.duration_since(span.start_time).unwrap_or_default().as_secs_f64(),
        "attributes": attributes,
        "events": events.collect::<Vec<_>>(),
    });
    writeln!(std::io::stdout(), "{line}")
}
