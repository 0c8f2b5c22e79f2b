//! The source's series in the default Prometheus registry.

use std::sync::LazyLock;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounter, IntGauge, IntGaugeVec, Opts};

use crate::health::{Health, State};
use crate::telemetry::metrics::register;

pub static TABLE_UPDATES: LazyLock<IntCounter> =
    LazyLock::new(|| register(IntCounter::new("wakegate_table_updates_total", "Routing tables published.")));

pub static ROUTES: LazyLock<IntGauge> =
    LazyLock::new(|| register(IntGauge::new("wakegate_routes", "Route objects in the routing table.")));

pub static PROBLEMS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let opts = Opts::new("wakegate_object_problems", "1 while an object has this problem.");
    register(IntGaugeVec::new(opts, &["kind", "object_namespace", "object_name", "reason"]))
});

/// While this lives, its source's staleness is exported, worked out at the time of the scrape.
pub struct ExportedStaleness(Staleness);

impl ExportedStaleness {
    pub fn new(health: &Health) -> Self {
        let opts = Opts::new("wakegate_source_stale_seconds", "How long a watch has been out of date, or 0.");
        let gauges = GaugeVec::new(opts, &["watch"]).expect("metric names and labels are constants");
        let staleness = Staleness { gauges, health: health.clone() };
        // Fails only for a second source in one process, whose series then go unexported.
        let _ = prometheus::register(Box::new(staleness.clone()));
        Self(staleness)
    }
}

impl Drop for ExportedStaleness {
    fn drop(&mut self) {
        // An operator starts a new source each time that it wins the lease.
        let _ = prometheus::unregister(Box::new(self.0.clone()));
    }
}

#[derive(Clone)]
struct Staleness {
    gauges: GaugeVec,
    health: Health,
}

impl Collector for Staleness {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        for check in self.health.checks() {
            let seconds = match check.state {
                State::Stale { since, .. } => since.as_secs_f64(),
                _ => 0.0,
            };
            self.gauges.with_label_values(&[&check.name]).set(seconds);
        }
        self.gauges.collect()
    }
}
