//! The per-route metrics.
//!
//! Ten thousand busy routes make tens of megabytes of text, so they are written one route at a time.

use std::sync::Arc;

use super::{DURATION_BOUNDS, HistogramSnapshot, RouteCounts};
use crate::clock::Moment;
use crate::telemetry::metrics::{Kind, Sink, Source, Value};

struct Family {
    name: &'static str,
    kind: Kind,
    help: &'static str,
    write: fn(&mut dyn Sink, &RouteCounts),
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "interceptor_request_count_total",
        kind: Kind::Counter,
        help: "Requests that have ended.",
        write: |sink, counts| {
            each_request_series(counts, |labels, durations| {
                sink.series(labels, Value::Number(durations.count() as f64));
            });
        },
    },
    Family {
        name: "interceptor_request_duration_seconds",
        kind: Kind::Histogram,
        help: "Time from a request's arrival to the end of its response.",
        write: |sink, counts| each_request_series(counts, |labels, durations| histogram(sink, labels, durations)),
    },
    Family {
        name: "interceptor_request_concurrency",
        kind: Kind::Gauge,
        help: "Requests in flight, held ones included.",
        write: |sink, counts| number(sink, counts, counts.in_flight().into()),
    },
    Family {
        name: "interceptor_cold_start_rejections_total",
        kind: Kind::Counter,
        help: "Requests turned away because too many were held.",
        write: |sink, counts| match counts.rejections() {
            0 => {}
            rejections => number(sink, counts, rejections as f64),
        },
    },
    Family {
        name: "interceptor_cold_start_duration_seconds",
        kind: Kind::Histogram,
        help: "Time that requests waited for a ready pod.",
        write: |sink, counts| {
            let [name, namespace] = route_labels(counts);
            for (outcome, waits) in counts.waits() {
                histogram(sink, &[("outcome", outcome.label()), name, namespace], &waits);
            }
        },
    },
    Family {
        name: "wakegate_route_requests_per_second",
        kind: Kind::Gauge,
        help: "Request rate over the route's sliding window.",
        write: |sink, counts| number(sink, counts, counts.snapshot(Moment::now()).rate),
    },
    Family {
        name: "wakegate_route_held_requests",
        kind: Kind::Gauge,
        help: "Requests waiting for a pod, or for room on one.",
        write: |sink, counts| number(sink, counts, counts.held().into()),
    },
];

fn route_labels(counts: &RouteCounts) -> [(&str, &str); 2] {
    let (namespace, name) = counts.namespace_and_name();
    [("route_name", name), ("route_namespace", namespace)]
}

fn each_request_series(counts: &RouteCounts, mut write: impl FnMut(&[(&str, &str)], &HistogramSnapshot)) {
    let [name, namespace] = route_labels(counts);
    for series in counts.requests() {
        write(&[("code", &series.code.to_string()), ("method", series.method), name, namespace], &series.durations);
    }
}

fn number(sink: &mut dyn Sink, counts: &RouteCounts, value: f64) {
    // Unmatched requests are never counted or held.
    if !counts.key().is_empty() {
        sink.series(&route_labels(counts), Value::Number(value));
    }
}

fn histogram(sink: &mut dyn Sink, labels: &[(&str, &str)], histogram: &HistogramSnapshot) {
    let bounds = &DURATION_BOUNDS.map(|bound| bound.as_secs_f64());
    sink.series(labels, Value::Histogram { bounds, counts: &histogram.buckets, sum: histogram.sum.as_secs_f64() });
}

pub(super) struct Exposition {
    routes: Vec<Arc<RouteCounts>>,
    family: usize,
    route: usize,
}

impl Exposition {
    pub(super) fn new(routes: Vec<Arc<RouteCounts>>) -> Self {
        Self { routes, family: 0, route: 0 }
    }
}

impl Source for Exposition {
    fn write_next(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(Family { name, kind, help, write }) = FAMILIES.get(self.family) else {
            return false;
        };
        if self.route == 0 {
            sink.family(name, *kind, help);
        }
        if let Some(counts) = self.routes.get(self.route) {
            write(sink, counts);
            self.route += 1;
        } else {
            (self.family, self.route) = (self.family + 1, 0);
        }
        true
    }
}
