//! The operator at 10,000 routes. Too heavy for every run, and a debug build's code alone takes half the limit:
//! `cargo test --release --test operator scale:: -- --ignored --nocapture`.

use std::ops::Range;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Call, Cluster, Object, Wakegate, eventually_within, http_scaled_object, service, with_cluster};

const ROUTES: usize = 10_000;
/// How many of them the operator has yet to see for the first time.
const NEW: usize = 200;
const LIMIT_KIB: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_mins(10);
const MODEL: &str = "model-application";

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_routes_fit_in_64_mib_and_only_new_ones_are_written() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        install_keda(cluster).await;
        let (route, headless) = (http_scaled_object(MODEL), service(MODEL).spec(json!({"clusterIP": "None"})));
        cluster.apply([headless.clone(), route.clone()]).await;
        let new = cluster.get(&route).await.unwrap();
        let first = operator(cluster).start().await;
        let settled = until_condition(cluster, &route, "Ready", "True").await;
        drop(first);

        let headless = cluster.get(&headless).await.unwrap();
        let written = cluster.get(&scaled_object(MODEL)).await.unwrap();
        cluster.stop_api_server();
        copy(&headless, "services/specs", 0..ROUTES).await;
        copy(&new, "http.keda.sh/httpscaledobjects", 0..NEW).await;
        copy(&settled, "http.keda.sh/httpscaledobjects", NEW..ROUTES).await;
        copy(&written, "keda.sh/scaledobjects", NEW..ROUTES).await;
        cluster.start_api_server().await;
        assert!(has_last(cluster).await);

        let running = operator(cluster).start().await;
        until_done(&running).await;
        let [peak, anonymous] = ["VmHWM", "RssAnon"].map(|field| running.memory_kib(field));
        eprintln!("{ROUTES} routes: peak {peak} KiB resident; now {anonymous} KiB anonymous");
        for kind in ["ScaledObject", "HTTPScaledObject", "Event"] {
            assert_eq!(writes(&running, kind).await, NEW as u64, "{kind}");
        }
        assert!(peak < LIMIT_KIB);
    });
}

fn name(number: usize) -> String {
    format!("application-{number}")
}

async fn has_last(cluster: &Cluster) -> bool {
    let last = name(ROUTES - 1);
    cluster.get(&service(&last)).await.is_some() && cluster.get(&scaled_object(&last)).await.is_some()
}

async fn until_done(operator: &Wakegate) {
    eventually_within(PATIENCE, "the new routes", async || {
        let pending = operator.metrics().await.count("wakegate_operator_pending_objects", &[]);
        pending == 0 && writes(operator, "Event").await >= NEW as u64
    })
    .await;
}

/// Puts renamed copies straight into the test cluster's etcd, far sooner than the API would take them.
async fn copy(model: &Value, resource: &str, numbers: Range<usize>) {
    let model = model.clone().with(json!({"metadata": {"resourceVersion": null}})).to_string();
    let put = |number: &usize| {
        let key = STANDARD.encode(format!("/registry/{resource}/default/{}", name(*number)));
        json!({"requestPut": {"key": key, "value": STANDARD.encode(model.replace(MODEL, &name(*number)))}})
    };
    for batch in numbers.collect::<Vec<_>>().chunks(100) {
        let transaction = json!({"success": batch.iter().map(put).collect::<Value>()});
        let call = Call::post("localhost", "/v3/kv/txn", transaction.to_string());
        let reply = call.send(([127, 0, 0, 1], 2379).into()).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
    }
}
