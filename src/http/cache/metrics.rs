//! The cache's Prometheus series. They appear with the first request to a route that has a cache.

use std::sync::LazyLock;

use prometheus::{IntCounter, IntGauge, register_int_counter_vec, register_int_gauge};

pub(super) struct Metrics {
    pub hit: IntCounter,
    pub stale: IntCounter,
    pub collapsed: IntCounter,
    pub revalidated: IntCounter,
    pub miss: IntCounter,
    pub bypass: IntCounter,
    pub bytes: IntGauge,
    pub urls: IntGauge,
}

pub(super) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("the names are valid and registered once"));

fn register() -> prometheus::Result<Metrics> {
    let requests = register_int_counter_vec!(
        "wakegate_cache_requests_total",
        "Requests to routes with a cache, by how they were answered.",
        &["result"]
    )?;
    let result = |name: &str| requests.with_label_values(&[name]);
    Ok(Metrics {
        hit: result("hit"),
        stale: result("stale"),
        collapsed: result("collapsed"),
        revalidated: result("revalidated"),
        miss: result("miss"),
        bypass: result("bypass"),
        bytes: register_int_gauge!("wakegate_cache_size_bytes", "Memory that stored replies take.")?,
        urls: register_int_gauge!("wakegate_cache_urls", "URLs with a stored reply.")?,
    })
}
