//! The scaler calls an adopted Service idle only when its counts can show that. The test plays the operator's part.

use serde_json::{Value, json};
use tonic::Code;

use crate::keda::Keda;
use crate::setup::{admin_slice, interceptor_at, scaler};
use crate::support::{Cluster, Object, endpoint_slice, eventually, pod_address, selecting_service, with_cluster};

async fn set_scaled(cluster: &Cluster, service: &Value, status: &str) {
    let condition = json!({"type": "Scaled", "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let (path, change) = (cluster.path_of(service).await + "/status", json!({"status": {"conditions": [condition]}}));
    let reply = cluster.request("PATCH", &path, Some(("application/merge-patch+json", &change))).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
}

#[test]
fn an_app_with_traffic_that_is_not_counted_is_never_called_idle() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let admin = pod_address();
        let proxied = selecting_service("shop").spec(json!({"selector": {"wakegate.dev/proxy": "true"}}));
        let wake_only = selecting_service("blog").annotated("wakegate.dev/wake-only", "true");
        let pods = ["shop-wakegate", "blog"].map(|name| endpoint_slice(name, &[pod_address()]));
        cluster.apply([admin_slice(&[admin]), proxied.clone(), wake_only.clone()].into_iter().chain(pods)).await;
        let _gate = interceptor_at(admin).kubeconfig(cluster.kubeconfig()).start().await;
        let scaler = scaler().kubeconfig(cluster.kubeconfig()).start().await;
        let keda = Keda::when_ready(&scaler).await;
        let [shop, blog] = ["shop", "blog"].map(|name| keda.trigger(&[("service", name), ("targetConcurrency", "1")]));
        assert_eq!([shop.is_active().await, blog.is_active().await], [Err(Code::Unavailable); 2]);

        // wakegate's own slice leads to the interceptors, and is no sign of a pod.
        let labels = json!({"endpointslice.kubernetes.io/managed-by": "wakegate.dev"});
        let ours = endpoint_slice("blog", &[admin]).with(json!({"metadata": {"name": "ours", "labels": labels}}));
        cluster.apply([ours, endpoint_slice("blog", &[])]).await;
        eventually("a sleeping app to get its zero", async || blog.poll().await == Ok((0.0, false))).await;

        // The app may have been busy until this moment, so KEDA's cooldown has to start now.
        set_scaled(cluster, &proxied, "True").await;
        shop.wait_active(true).await;
        shop.wait_active(false).await;
        set_scaled(cluster, &proxied, "False").await;
        shop.wait_value(Err(Code::Unavailable)).await;
    });
}
