//! Turns our own Prometheus text into OTLP metrics.
//!
//! Reading the text keeps one set of counters behind both outputs, so a request pays nothing for OTLP.

use std::time::SystemTime;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, Sum, metric::Data,
    number_data_point,
};

/// Prefixes whose underscores are dots in an instrument's name, longest first.
const NAMESPACES: [(&str, &str); 6] = [
    ("interceptor_cold_start_", "interceptor.cold_start."),
    ("interceptor_request_", "interceptor.request."),
    ("scaler_pinger_fetch_", "scaler.pinger.fetch."),
    ("scaler_pinger_", "scaler.pinger."),
    ("wakegate_", "wakegate."),
    ("process_", "process."),
];

#[derive(Default)]
pub struct Transcoder {
    start_nanos: u64,
    now_nanos: u64,
    done: Vec<Metric>,
    points: usize,
    help: String,
    family: Metric,
    /// The histogram point being read: its buckets, then its sum, then its count.
    histogram: HistogramDataPoint,
}

impl Transcoder {
    pub fn new(started: SystemTime, now: SystemTime) -> Self {
        let nanos = |time: SystemTime| {
            let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX)
        };
        Self { start_nanos: nanos(started), now_nanos: nanos(now), ..Self::default() }
    }

    pub fn read(&mut self, line: &str) {
        let comment = |prefix| line.strip_prefix(prefix)?.split_once(' ');
        if let Some((_, help)) = comment("# HELP ") {
            help.clone_into(&mut self.help);
        } else if let Some((name, kind)) = comment("# TYPE ") {
            self.set_aside();
            self.family = family(name, kind, std::mem::take(&mut self.help));
        } else {
            self.read_sample(line);
        }
    }

    /// The number of points that [`Self::take`] would give.
    pub fn points(&self) -> usize {
        self.points
    }

    /// Takes the points read so far. Reading can go on in the middle of a family.
    pub fn take(&mut self) -> Vec<Metric> {
        self.set_aside();
        self.points = 0;
        std::mem::take(&mut self.done)
    }

    fn set_aside(&mut self) {
        let data = match &mut self.family.data {
            Some(Data::Gauge(gauge)) if !gauge.data_points.is_empty() => Data::Gauge(std::mem::take(gauge)),
            Some(Data::Sum(sum)) if !sum.data_points.is_empty() => {
                Data::Sum(Sum { data_points: std::mem::take(&mut sum.data_points), ..*sum })
            }
            Some(Data::Histogram(histogram)) if !histogram.data_points.is_empty() => {
                Data::Histogram(Histogram { data_points: std::mem::take(&mut histogram.data_points), ..*histogram })
            }
            _ => return,
        };
        self.done.push(Metric { data: Some(data), ..self.family.clone() });
    }

    fn read_sample(&mut self, line: &str) -> Option<()> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let numbers = match self.family.data.as_mut()? {
            Data::Gauge(Gauge { data_points }) | Data::Sum(Sum { data_points, .. }) => data_points,
            Data::Histogram(histogram) => {
                let point = read_histogram(&mut self.histogram, name, labels, value)?;
                histogram.data_points.push(HistogramDataPoint {
                    start_time_unix_nano: self.start_nanos,
                    time_unix_nano: self.now_nanos,
                    ..point
                });
                self.points += 1;
                return Some(());
            }
            _ => return None,
        };
        numbers.push(NumberDataPoint {
            attributes: attributes(labels),
            start_time_unix_nano: self.start_nanos,
            time_unix_nano: self.now_nanos,
            value: Some(number_data_point::Value::AsDouble(value.parse().ok()?)),
            ..NumberDataPoint::default()
        });
        self.points += 1;
        Some(())
    }
}

/// Adds one line to `point`, and returns the point after its last line.
fn read_histogram(point: &mut HistogramDataPoint, name: &str, labels: &str, value: &str) -> Option<HistogramDataPoint> {
    if name.ends_with("_bucket") {
        let bound: f64 = pairs(labels).find(|(label, _)| *label == "le")?.1.parse().ok()?;
        point.explicit_bounds.extend(bound.is_finite().then_some(bound));
        // Prometheus buckets include the ones below; OTLP's do not.
        let own = value.parse::<u64>().ok()?.saturating_sub(point.count);
        point.bucket_counts.push(own);
        point.count += own;
    } else if name.ends_with("_sum") {
        point.sum = value.parse().ok();
    } else {
        return Some(HistogramDataPoint { attributes: attributes(labels), ..std::mem::take(point) });
    }
    None
}

fn family(name: &str, kind: &str, description: String) -> Metric {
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
    let data = match kind {
        "counter" => Data::Sum(Sum { data_points: Vec::new(), aggregation_temporality, is_monotonic: true }),
        "histogram" => Data::Histogram(Histogram { data_points: Vec::new(), aggregation_temporality }),
        _ => Data::Gauge(Gauge::default()),
    };
    Metric { name, description, unit: unit.into(), data: Some(data), ..Metric::default() }
}

fn attributes(labels: &str) -> Vec<KeyValue> {
    pairs(labels)
        .map(|(key, value)| KeyValue {
            key: key.into(),
            value: Some(AnyValue { value: Some(any_value::Value::StringValue(value)) }),
            ..KeyValue::default()
        })
        .collect()
}

/// The names and unescaped values in `a="1",b="2"}`.
fn pairs(mut labels: &str) -> impl Iterator<Item = (&str, String)> {
    std::iter::from_fn(move || {
        let (name, rest) = labels.trim_start_matches(',').split_once("=\"")?;
        let (mut value, mut chars) = (String::new(), rest.chars());
        loop {
            value.push(match chars.next()? {
                '"' => break,
                '\\' => chars.next().map(|c| if c == 'n' { '\n' } else { c })?,
                c => c,
            });
        }
        labels = chars.as_str();
        Some((name, value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_survives_being_taken_half_read() {
        let mut transcoder = Transcoder::default();
        let mut metrics = Vec::new();
        for line in [
            "# HELP scaler_pinger_fetch_duration_seconds Time taken.",
            "# TYPE scaler_pinger_fetch_duration_seconds histogram",
            r#"scaler_pinger_fetch_duration_seconds_bucket{pod="a",le="0.5"} 2"#,
            r#"scaler_pinger_fetch_duration_seconds_bucket{pod="a",le="1"} 2"#,
            r#"scaler_pinger_fetch_duration_seconds_bucket{pod="a",le="+Inf"} 5"#,
            r#"scaler_pinger_fetch_duration_seconds_sum{pod="a"} 9.5"#,
            r#"scaler_pinger_fetch_duration_seconds_count{pod="a"} 5"#,
        ] {
            transcoder.read(line);
            metrics.extend(transcoder.take());
        }
        let [Metric { name, unit, description, data: Some(Data::Histogram(histogram)), .. }] = &metrics[..] else {
            panic!("{metrics:?}");
        };
        assert_eq!([name, unit, description], ["scaler.pinger.fetch.duration", "s", "Time taken."]);
        let point = &histogram.data_points[0];
        assert_eq!(point.explicit_bounds, [0.5, 1.0]);
        assert_eq!(point.bucket_counts, [2, 0, 3]);
        assert_eq!((point.count, point.sum), (5, Some(9.5)));
        assert_eq!(point.attributes, attributes(r#"pod="a"}"#));
    }

    #[test]
    fn label_values_are_unescaped() {
        let read: Vec<_> = pairs(r#"a="x\",b=\\",c="",d="1\n2"}"#).collect();
        assert_eq!(read, [("a", "x\",b=\\".into()), ("c", String::new()), ("d", "1\n2".into())]);
    }
}
