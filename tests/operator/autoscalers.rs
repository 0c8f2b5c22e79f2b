//! An edit of `scalingMetric` reaches the HPA. The tests play KEDA's part.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Cluster, Object, http_scaled_object, route, service, with_cluster};

const REFRESH: &str = "wakegate.dev/refresh-requested";

/// The HPA that KEDA writes for the ScaledObject `name`.
fn autoscaler(name: &str, metric: &str, target: u32) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": target.to_string()});
    object("autoscaling/v2", "HorizontalPodAutoscaler", &format!("keda-hpa-{name}")).spec(json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 10,
        "metrics": [{"type": "External", "external": {"metric": {"name": format!("s0-{metric}")}, "target": target}}],
    }))
}

/// Waits for a prompt other than `last`.
async fn next_prompt(cluster: &Cluster, hpa: &Value, last: &Value) -> Value {
    let stored = until(cluster, hpa, "KEDA to be prompted", |it| it["metadata"]["annotations"][REFRESH] != *last).await;
    stored["metadata"]["annotations"][REFRESH].clone()
}

/// For an InterceptorRoute that exists, with a concurrency of 100.
pub async fn an_edit_of_the_metric_prompts_keda(cluster: &Cluster, name: &str) {
    let scaler = user_scaled_object(name, json!({"interceptorRoute": name}));
    let hpa = autoscaler(name, &format!("http_{name}_concurrency"), 100);
    cluster.apply([scaler.clone(), hpa.clone()]).await;
    set_status(cluster, &scaler, json!({"hpaName": hpa["metadata"]["name"]})).await;
    cluster.apply([route(name).spec(json!({"scalingMetric": {"concurrency": {"targetValue": 2000}}}))]).await;

    // KEDA may ask a scaler that has not seen the edit yet, so one prompt is not always enough.
    let first = next_prompt(cluster, &hpa, &Value::Null).await;
    next_prompt(cluster, &hpa, &first).await;
    cluster.apply([autoscaler(name, &format!("http_{name}_concurrency"), 2000)]).await;
    assert_eq!(cluster.get(&scaler).await.unwrap()["metadata"]["generation"], 1, "the user's spec is not edited");
}

#[test]
fn keda_is_prompted_until_the_hpa_has_the_routes_targets() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        install_keda(cluster).await;
        cluster.apply([service("shop"), route("shop"), service("blog"), http_scaled_object("blog")]).await;
        let running = operator(cluster).start().await;
        an_edit_of_the_metric_prompts_keda(cluster, "shop").await;
        until_idle(&running).await;

        let trigger = |it: &Value| it["spec"]["triggers"][0]["metadata"]["scalingMetric"].clone();
        until(cluster, &scaled_object("blog"), "the first metric", |it| trigger(it) == "concurrency=100").await;
        cluster
            .apply([http_scaled_object("blog").spec(json!({"scalingMetric": {"requestRate": {"targetValue": 2}}}))])
            .await;
        until(cluster, &scaled_object("blog"), "the edit", |it| trigger(it) == "rate=2").await;
        let blog = autoscaler("blog", "http-default_002Fblog", 100);
        cluster.apply([blog.clone()]).await;
        set_status(cluster, &scaled_object("blog"), json!({"hpaName": "keda-hpa-blog"})).await;
        next_prompt(cluster, &blog, &Value::Null).await;
        cluster.apply([autoscaler("blog", "http-default_002Fblog", 2)]).await;
        until_idle(&running).await;
        drop(running);

        // Another measure with the same target, and while no operator runs.
        let shop = autoscaler("shop", "http_shop_rate", 2000);
        let last = next_prompt(cluster, &shop, &Value::Null).await;
        let rate = json!({"scalingMetric": {"concurrency": null, "requestRate": {"targetValue": 2000}}});
        cluster.apply([route("shop").spec(rate)]).await;
        let running = operator(cluster).start().await;
        next_prompt(cluster, &shop, &last).await;
        cluster.apply([shop]).await;
        until_idle(&running).await;
    });
}
