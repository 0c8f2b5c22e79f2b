//! Prometheus's text format.

use std::fmt::Write;

use super::{Kind, Sink, Source, Value};

const CHUNK_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Text {
    out: String,
    name: String,
    /// The family's `le` labels, which are formatted once.
    bounds: Vec<String>,
}

impl Text {
    pub fn finish(self) -> String {
        self.out
    }

    /// The text of `source`, in chunks that are each quick to make.
    pub fn chunks(mut source: impl Source) -> impl Iterator<Item = String> {
        let mut text = Self::default();
        std::iter::from_fn(move || {
            text.out.reserve(2 * CHUNK_BYTES);
            while text.out.len() < CHUNK_BYTES && source.write_next(&mut text) {}
            Some(std::mem::take(&mut text.out)).filter(|chunk| !chunk.is_empty())
        })
    }
}

// Writing to a String cannot fail, so the results are ignored.
impl Sink for Text {
    fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        let _ = writeln!(self.out, "# HELP {name} {help}\n# TYPE {name} {kind}");
        name.clone_into(&mut self.name);
        self.bounds.clear();
    }

    fn series(&mut self, labels: &[(&str, &str)], value: Value<'_>) {
        let Self { out, name, bounds: le } = self;
        let (open, comma, close) = if labels.is_empty() { ("", "", "") } else { ("{", ",", "}") };
        let labels = label_list(labels);
        let _ = match value {
            Value::Number(number) => writeln!(out, "{name}{open}{labels}{close} {number}"),
            Value::Histogram { bounds, counts, sum } => {
                if le.is_empty() {
                    le.extend(bounds.iter().map(f64::to_string).chain(["+Inf".into()]));
                }
                let mut total = 0;
                for (bound, count) in le.iter().zip(counts) {
                    total += count;
                    out.extend([name.as_str(), "_bucket{", &labels, comma, "le=\"", bound, "\"} "]);
                    let _ = writeln!(out, "{total}");
                }
                writeln!(out, "{name}_sum{open}{labels}{close} {sum}\n{name}_count{open}{labels}{close} {total}")
            }
        };
    }
}

fn label_list(labels: &[(&str, &str)]) -> String {
    let mut list = String::with_capacity(128);
    for (name, value) in labels {
        list.extend([if list.is_empty() { "" } else { "," }, name, "=\""]);
        for c in value.chars() {
            match c {
                '\\' | '"' => list.extend(['\\', c]),
                '\n' => list.push_str("\\n"),
                _ => list.push(c),
            }
        }
        list.push('"');
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_label_values_are_escaped() {
        let mut text = Text::default();
        text.family("a_seconds", Kind::Histogram, "Time.");
        text.series(&[], Value::Histogram { bounds: &[0.5], counts: &[2, 3], sum: 9.5 });
        text.family("b", Kind::Gauge, "Size.");
        text.series(&[("x", "\"\\\n"), ("y", "")], Value::Number(3.0));
        let expected = r#"# HELP a_seconds Time.
# TYPE a_seconds histogram
a_seconds_bucket{le="0.5"} 2
a_seconds_bucket{le="+Inf"} 5
a_seconds_sum 9.5
a_seconds_count 5
# HELP b Size.
# TYPE b gauge
b{x="\"\\\n",y=""} 3
"#;
        assert_eq!(text.finish(), expected);
    }
}
