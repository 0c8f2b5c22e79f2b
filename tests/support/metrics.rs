//! A reader for the Prometheus text format.

use std::net::SocketAddr;

use super::fetch;

#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    pub async fn scrape(address: SocketAddr) -> Self {
        let reply = fetch(address, "/metrics").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        Self { text: reply.text().to_owned() }
    }

    /// The values of the series of `name` that have all of `labels`.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let mut values = Vec::new();
        for line in self.text.lines() {
            let Some((series, value)) = line.rsplit_once(' ') else {
                continue;
            };
            let (family, present) = series.split_once('{').unwrap_or((series, ""));
            let has = |(label, value): &(&str, &str)| format!(",{present}").contains(&format!(",{label}=\"{value}\""));
            if family == name && labels.iter().all(has) {
                values.push(value.parse().unwrap_or_else(|_| panic!("bad line {line}")));
            }
        }
        values
    }

    /// The sum of those series, or `None` if there is none.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let values = self.values(name, labels);
        values.into_iter().reduce(|sum, value| sum + value)
    }

    /// The sum of a counter or a gauge of whole things; 0 if there is no such series.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked to be a natural number")]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let sum = self.value(name, labels).unwrap_or_default();
        assert!(sum >= 0.0 && sum.fract() == 0.0, "{name} is {sum}");
        sum as u64
    }

    /// How many series there are in all.
    pub fn series(&self) -> usize {
        let is_series = |line: &&str| !line.is_empty() && !line.starts_with('#');
        self.text.lines().filter(is_series).count()
    }
}
