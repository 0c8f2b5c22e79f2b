//! The per-route families in Prometheus's text format.
//!
//! Ten thousand busy routes make tens of megabytes of text, so it is written a piece at a time.

use std::fmt::{self, Display, Write};
use std::sync::{Arc, LazyLock};

use super::{DURATION_BOUNDS, HistogramSnapshot, Moment, RouteCounts};

const CHUNK_BYTES: usize = 16 * 1024;

static BOUND_LABELS: LazyLock<Vec<String>> = LazyLock::new(|| {
    DURATION_BOUNDS.iter().map(|bound| bound.as_secs_f64().to_string()).chain(["+Inf".into()]).collect()
});

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    write: fn(&mut String, &str, &RouteCounts) -> fmt::Result,
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "interceptor_request_count_total",
        kind: "counter",
        help: "Requests that have ended.",
        write: |out, name, counts| {
            counts.requests().try_for_each(|series| {
                let (code, method, route) = (series.code, series.method, RouteLabels(counts));
                writeln!(out, r#"{name}{{code="{code}",method="{method}",{route}}} {}"#, series.durations.count())
            })
        },
    },
    Family {
        name: "interceptor_request_duration_seconds",
        kind: "histogram",
        help: "Time from a request's arrival to the end of its response.",
        write: |out, name, counts| {
            counts.requests().try_for_each(|series| {
                let labels = format!(r#"code="{}",method="{}",{}"#, series.code, series.method, RouteLabels(counts));
                histogram(out, name, &labels, &series.durations)
            })
        },
    },
    Family {
        name: "interceptor_request_concurrency",
        kind: "gauge",
        help: "Requests in flight, held ones included.",
        write: |out, name, counts| sample(out, name, counts, counts.in_flight()),
    },
    Family {
        name: "interceptor_cold_start_rejections_total",
        kind: "counter",
        help: "Requests turned away because too many were held.",
        write: |out, name, counts| match counts.rejections() {
            0 => Ok(()),
            rejections => sample(out, name, counts, rejections),
        },
    },
    Family {
        name: "interceptor_cold_start_duration_seconds",
        kind: "histogram",
        help: "Time that requests waited for a ready pod.",
        write: |out, name, counts| {
            counts.waits().try_for_each(|(outcome, waits)| {
                histogram(out, name, &format!(r#"outcome="{}",{}"#, outcome.label(), RouteLabels(counts)), &waits)
            })
        },
    },
    Family {
        name: "wakegate_route_requests_per_second",
        kind: "gauge",
        help: "Request rate over the route's sliding window.",
        write: |out, name, counts| sample(out, name, counts, counts.snapshot(Moment::now()).rate),
    },
    Family {
        name: "wakegate_route_held_requests",
        kind: "gauge",
        help: "Requests waiting for a pod, or for room on one.",
        write: |out, name, counts| sample(out, name, counts, counts.held()),
    },
];

fn sample(out: &mut String, name: &str, counts: &RouteCounts, value: impl Display) -> fmt::Result {
    // Unmatched requests are never counted or held.
    if counts.key().is_empty() {
        return Ok(());
    }
    writeln!(out, "{name}{{{}}} {value}", RouteLabels(counts))
}

fn histogram(out: &mut String, name: &str, labels: &str, histogram: &HistogramSnapshot) -> fmt::Result {
    let mut cumulative = 0;
    for (bound, count) in BOUND_LABELS.iter().zip(histogram.buckets) {
        cumulative += count;
        out.extend([name, "_bucket{", labels, ",le=\"", bound, "\"} "]);
        writeln!(out, "{cumulative}")?;
    }
    writeln!(out, "{name}_sum{{{labels}}} {}", histogram.sum.as_secs_f64())?;
    writeln!(out, "{name}_count{{{labels}}} {cumulative}")
}

struct RouteLabels<'a>(&'a RouteCounts);

impl Display for RouteLabels<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, name) = self.0.namespace_and_name();
        write!(out, r#"route_name="{}",route_namespace="{}""#, Escaped(name), Escaped(namespace))
    }
}

/// Names in a manifest file have not been through an API server, and can hold anything.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            out.write_str(&self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        } else {
            out.write_str(self.0)
        }
    }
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

impl Iterator for Exposition {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        FAMILIES.get(self.family)?;
        let mut chunk = String::with_capacity(2 * CHUNK_BYTES);
        while let Some(Family { name, kind, help, write }) = FAMILIES.get(self.family)
            && chunk.len() < CHUNK_BYTES
        {
            if self.route == 0 {
                writeln!(chunk, "# HELP {name} {help}\n# TYPE {name} {kind}").ok()?;
            }
            if let Some(counts) = self.routes.get(self.route) {
                write(&mut chunk, name, counts).ok()?;
                self.route += 1;
            } else {
                (self.family, self.route) = (self.family + 1, 0);
            }
        }
        Some(chunk)
    }
}
