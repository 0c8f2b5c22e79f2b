//! The ConfigMap that changes a running interceptor.

use serde_json::{Value, json};

use crate::support::{Manifests, Object, Pod, Wakegate, endpoint_slice, eventually, with_cluster, workload};

pub fn settings(data: &[(&str, &str)]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "live", "namespace": "default"},
        "data": data.iter().copied().collect::<Value>(),
    })
}

#[tokio::test]
async fn values_apply_bad_ones_are_ignored_and_removed_ones_go_back() {
    let manifests = Manifests::new(workload("shop", &[]));
    manifests.apply([settings(&[("readinessTimeout", "10ms"), ("logRequests", "true\n")])]);
    let gate = Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_SETTINGS_CONFIG_MAP", "live").start().await;
    assert_eq!(gate.get("shop.test", "/first").await.status, 504);
    gate.wait_log(&["/first"]).await;
    assert_eq!(gate.logs_with(&["\"debug\""]), [""; 0]);

    manifests.apply([settings(&[("readinessTimeout", "soon"), ("loglevel", "info"), ("logLevel", "debug")])]);
    gate.wait_log(&["ignoring a live setting", "readinessTimeout", "soon", "such as 500ms"]).await;
    gate.wait_log(&["ignoring a live setting", "loglevel", "expected the key logLevel"]).await;
    gate.wait_log(&["\"level\":\"debug\"", "settings in force"]).await;
    assert_eq!(gate.metrics().await.count("wakegate_settings_invalid_keys", &[]), 2);
    assert_eq!(gate.get("shop.test", "/second").await.status, 504, "the last good timeout stays");

    manifests.delete(&settings(&[]));
    gate.wait_log(&["live settings read", "\"{}\""]).await;
    let (pod, held) = (Pod::start("a"), tokio::spawn(gate.get("shop.test", "/held")));
    gate.wait_in_flight("shop", 1).await;
    manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    assert_eq!(held.await.unwrap().status, 200, "a reload takes longer than the timeout that was lifted");
    assert_eq!(gate.logs_with(&["/second", "\"info\""]), [""; 0], "the access log is off again");
}

#[test]
fn the_config_map_is_read_from_a_cluster_outside_the_watched_namespaces() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        cluster.apply(workload("shop", &[]).into_iter().chain([crate::support::namespace("keda")])).await;
        let gate = Wakegate::interceptor()
            .kubeconfig(cluster.kubeconfig())
            .env("KEDA_HTTP_WATCH_NAMESPACE", "default, ")
            .env("WAKEGATE_SETTINGS_CONFIG_MAP", "live")
            .env("WAKEGATE_NAMESPACE", "keda")
            .start()
            .await;
        // A tenant's ConfigMap of the same name means nothing.
        cluster.apply([settings(&[("logLevel", "panic")])]).await;
        cluster.apply([settings(&[("requestTimeout", "10ms")]).in_namespace("keda")]).await;
        gate.wait_log(&["live settings read", "requestTimeout"]).await;
        assert_eq!(gate.get("shop.test", "/").await.status, 504);

        cluster.stop_api_server();
        let admin = gate.admin();
        eventually("staleness in /healthz", async || {
            let health = crate::support::fetch(admin, "/healthz?verbose").await;
            assert_eq!(health.status, 200);
            health.text().contains("stale for")
        })
        .await;
        assert_eq!(crate::support::fetch(admin, "/readyz").await.status, 200);
    });
}
