//! Collects metrics into OTLP requests.

use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, ResourceMetrics,
    ScopeMetrics, Sum, metric::Data, number_data_point::Value::AsDouble,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::{Attributes, ResourceAttributesWithSchema};

use super::identity::scope;
use crate::telemetry::metrics::{Kind, Sink, Value};

/// Prefixes whose underscores are dots in an instrument's name, longest first.
const NAMESPACES: [(&str, &str); 6] = [
    ("interceptor_cold_start_", "interceptor.cold_start."),
    ("interceptor_request_", "interceptor.request."),
    ("scaler_pinger_fetch_", "scaler.pinger.fetch."),
    ("scaler_pinger_", "scaler.pinger."),
    ("wakegate_", "wakegate."),
    ("process_", "process."),
];

pub struct Batch {
    resource: Resource,
    start_time_unix_nano: u64,
    time_unix_nano: u64,
    /// The present family, without points.
    family: Metric,
    /// Whether the last of `metrics` is the present family.
    is_open: bool,
    metrics: Vec<Metric>,
    points: usize,
}

impl Batch {
    pub fn new(resource: &opentelemetry_sdk::Resource, started: SystemTime) -> Self {
        let nanos = |time: SystemTime| {
            let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX)
        };
        let attributes = ResourceAttributesWithSchema::from(resource).attributes.0;
        Self {
            resource: Resource { attributes, ..Resource::default() },
            start_time_unix_nano: nanos(started),
            time_unix_nano: nanos(SystemTime::now()),
            family: Metric::default(),
            is_open: false,
            metrics: Vec::new(),
            points: 0,
        }
    }

    pub fn points(&self) -> usize {
        self.points
    }

    /// Takes the points so far. The present family may go on in the next request.
    pub fn take(&mut self) -> ExportMetricsServiceRequest {
        (self.points, self.is_open) = (0, false);
        let metrics = std::mem::take(&mut self.metrics);
        let scope_metrics = vec![ScopeMetrics { scope: Some((&scope(), None).into()), metrics, ..Default::default() }];
        let resource = Some(self.resource.clone());
        ExportMetricsServiceRequest {
            resource_metrics: vec![ResourceMetrics { resource, scope_metrics, ..Default::default() }],
        }
    }
}

impl Sink for Batch {
    fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let name = name.strip_suffix("_total").unwrap_or(name);
        let (name, unit) = [("_seconds", "s"), ("_bytes", "By")]
            .into_iter()
            .find_map(|(suffix, unit)| Some((name.strip_suffix(suffix)?, unit)))
            .unwrap_or((name, ""));
        let name = NAMESPACES
            .into_iter()
            .find_map(|(prefix, dotted)| Some(format!("{dotted}{}", name.strip_prefix(prefix)?)))
            .unwrap_or_else(|| name.to_owned());
        let aggregation_temporality = AggregationTemporality::Cumulative.into();
        let data = Some(match kind {
            Kind::Counter => Data::Sum(Sum { data_points: Vec::new(), aggregation_temporality, is_monotonic: true }),
            Kind::Gauge => Data::Gauge(Gauge::default()),
            Kind::Histogram => Data::Histogram(Histogram { data_points: Vec::new(), aggregation_temporality }),
        });
        self.family = Metric { name, description: help.into(), unit: unit.into(), data, ..Default::default() };
        self.is_open = false;
    }

    fn series(&mut self, labels: &[(&str, &str)], value: Value<'_>) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.metrics.push(self.family.clone());
        }
        self.points += 1;
        let pair = |&(name, value): &(&str, &str)| opentelemetry::KeyValue::new(name.to_owned(), value.to_owned());
        let Attributes(attributes) = labels.iter().map(pair).collect::<Vec<_>>().into();
        let Self { start_time_unix_nano, time_unix_nano, .. } = *self;
        match (self.metrics.last_mut().and_then(|metric| metric.data.as_mut()), value) {
            (Some(Data::Gauge(Gauge { data_points }) | Data::Sum(Sum { data_points, .. })), Value::Number(number)) => {
                let value = Some(AsDouble(number));
                data_points.push(NumberDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    value,
                    ..Default::default()
                });
            }
            (Some(Data::Histogram(Histogram { data_points, .. })), Value::Histogram { bounds, counts, sum }) => {
                data_points.push(HistogramDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    count: counts.iter().sum(),
                    sum: Some(sum),
                    bucket_counts: counts.into(),
                    explicit_bounds: bounds.into(),
                    ..Default::default()
                });
            }
            _ => debug_assert!(false, "a value is not of its family's kind"),
        }
    }
}
