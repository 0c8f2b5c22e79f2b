//! Sends batches of finished spans. The SDK calls this on its own thread, behind a bounded queue.

use std::io::Write;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

use super::Traces;

pub struct Exporter {
    destination: Traces,
    resource: ResourceAttributesWithSchema,
}

impl Exporter {
    pub fn new(destination: Traces) -> Self {
        Self { destination, resource: ResourceAttributesWithSchema::default() }
    }
}

impl std::fmt::Debug for Exporter {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The destination's headers are credentials.
        out.debug_struct("Exporter").finish_non_exhaustive()
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = match &self.destination {
            Traces::Console => batch.iter().try_for_each(print).is_ok(),
            Traces::Collector(collector) => collector.export(&ExportTraceServiceRequest {
                resource_spans: group_spans_by_resource_and_scope(batch, &self.resource),
            }),
        };
        sent.then_some(()).ok_or_else(|| OTelSdkError::InternalFailure("the export failed".into()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}

fn print(span: &SpanData) -> std::io::Result<()> {
    let attributes: serde_json::Map<_, _> =
        span.attributes.iter().map(|pair| (pair.key.to_string(), pair.value.to_string().into())).collect();
    let line = serde_json::json!({
        "name": span.name,
        "traceId": span.span_context.trace_id().to_string(),
        "spanId": span.span_context.span_id().to_string(),
        "parentSpanId": span.parent_span_id.to_string(),
        "start": jiff::Timestamp::try_from(span.start_time).ok(),
        "seconds": span.end_time.duration_since(span.start_time).unwrap_or_default().as_secs_f64(),
        "attributes": attributes,
    });
    writeln!(std::io::stdout(), "{line}")
}
