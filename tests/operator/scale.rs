//! The operator at 10,000 routes. Too slow for every run:
//! `cargo test --release --test operator scale -- --ignored --nocapture`.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::fixtures::*;
use crate::support::{Wakegate, eventually_within, http_scaled_object, service, with_cluster};

const ROUTES: u64 = 10_000;
const LIMIT_KIB: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_mins(30);

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_routes_fit_in_64_mib_and_a_restart_writes_nothing() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        install_keda(cluster).await;
        let create = async |number| {
            let name = format!("application-{number}");
            cluster.apply([service(&name), http_scaled_object(&name)]).await;
        };
        stream::iter(0..ROUTES).for_each_concurrent(8, create).await;

        let began = Instant::now();
        let first = operator(cluster).start().await;
        eventually_within(PATIENCE, "every Event", async || writes(&first, "Event").await >= ROUTES).await;
        until_idle(&first).await;
        assert_eq!(writes(&first, "ScaledObject").await, ROUTES);
        report("writing everything", began, &first);
        drop(first);

        let began = Instant::now();
        let restarted = operator(cluster).start().await;
        let synced = async || restarted.metrics().await.value("wakegate_operator_objects_not_ready", &[]).is_some();
        eventually_within(PATIENCE, "the first lists", synced).await;
        until_idle(&restarted).await;
        assert_eq!(restarted.metrics().await.count("wakegate_operator_writes_total", &[]), 0);
        report("a restart", began, &restarted);
    });
}

fn report(phase: &str, began: Instant, operator: &Wakegate) {
    let [peak, heap] = ["VmHWM", "RssAnon"].map(|field| operator.memory_kib(field));
    eprintln!("{phase}: {:.0?}, peak {peak} KiB, now {heap} KiB anonymous", began.elapsed());
    assert!(peak < LIMIT_KIB);
}
