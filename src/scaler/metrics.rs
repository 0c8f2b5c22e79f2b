//! The scaler's Prometheus series. The `scaler_pinger_` names are the add-on's.

use std::sync::LazyLock;

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts};

use super::tracker::FleetHealth;
use crate::telemetry::metrics::register;

const FETCH_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0];

pub struct Metrics {
    pub fetch_duration: Histogram,
    pub fetch_errors: IntCounter,
    unreachable: IntGauge,
    endpoints: IntGauge,
    fresh: IntGauge,
    stale: IntGauge,
    pub wakes: IntCounter,
    pub raises: IntCounterVec,
    pub streams: IntGauge,
    pub activations: IntCounterVec,
    pub unavailable: IntCounter,
}

impl Metrics {
    pub fn set_fleet_health(&self, fleet_health: FleetHealth) {
        for (gauge, count) in [
            (&self.endpoints, fleet_health.all),
            (&self.fresh, fleet_health.fresh),
            (&self.stale, fleet_health.stale),
            (&self.unreachable, fleet_health.unreachable),
        ] {
            gauge.set(i64::try_from(count).unwrap_or(i64::MAX));
        }
    }
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    fetch_duration: register(Histogram::with_opts(
        HistogramOpts::new(
            "scaler_pinger_fetch_duration_seconds",
            "Time to get all of one interceptor's counts: a poll, or the start of a stream.",
        )
        .buckets(FETCH_BUCKETS.to_vec()),
    )),
    fetch_errors: register(IntCounter::new(
        "scaler_pinger_fetch_errors_total",
        "Polls and streams that failed, or whose reply was malformed or too large.",
    )),
    unreachable: register(IntGauge::new("scaler_pinger_unreachable_pods", "Interceptors whose last fetch failed.")),
    endpoints: register(IntGauge::new(
        "scaler_pinger_endpoints",
        "Interceptors behind the admin Service, starting and draining ones included.",
    )),
    fresh: register(IntGauge::new("wakegate_scaler_fresh_replicas", "Interceptors that have answered lately.")),
    stale: register(IntGauge::new(
        "wakegate_scaler_stale_replicas",
        "Interceptors that may have requests but have not answered lately.",
    )),
    wakes: register(IntCounter::new("wakegate_scaler_wakes_total", "First requests for a sleeping route.")),
    raises: register(IntCounterVec::new(
        Opts::new(
            "wakegate_scaler_raises_total",
            "Tries to raise a workload from zero ahead of KEDA, by result: raised or failed.",
        ),
        &["result"],
    )),
    streams: register(IntGauge::new("wakegate_scaler_streams", "Open StreamIsActive streams.")),
    activations: register(IntCounterVec::new(
        Opts::new(
            "wakegate_scaler_activations_total",
            "Messages sent on StreamIsActive streams, by reason: wake, held or served.",
        ),
        &["reason"],
    )),
    unavailable: register(IntCounter::new(
        "wakegate_scaler_unavailable_total",
        "Calls answered with UNAVAILABLE because the counts were not known.",
    )),
});
