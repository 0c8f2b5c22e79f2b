//! The values of metrics, apart from any format.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Number(f64),
    Histogram {
        /// The buckets' upper bounds, without infinity. All series of a family have the same ones.
        bounds: &'a [f64],
        /// Not cumulative. There is one more than there are bounds.
        counts: &'a [u64],
        sum: f64,
    },
}

/// Takes in families, each followed by its series.
pub trait Sink {
    /// Starts a family. `name` is its name in Prometheus.
    fn family(&mut self, name: &str, kind: Kind, help: &str);
    fn series(&mut self, labels: &[(&str, &str)], value: Value<'_>);
}

/// One pass over metrics that are too many to hold in memory at once.
pub trait Source {
    /// Writes the next few series, or returns false if there are none left.
    fn write_next(&mut self, sink: &mut dyn Sink) -> bool;
}
