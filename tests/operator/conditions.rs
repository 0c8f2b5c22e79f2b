//! Conditions and Events of routes and policies.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{
    Cluster, Object, Wakegate, endpoint_slice, http_scaled_object, namespace, route, route_policy, service,
    with_cluster,
};

#[test]
fn conditions_tell_the_truth_about_routes_and_policies() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        install_keda(cluster).await;
        let running = operator(cluster).env("WAKEGATE_IGNORE_NAMESPACES", "ignored").start().await;
        cluster.apply([namespace("ignored"), route("unseen").in_namespace("ignored")]).await;

        a_sleeping_app_is_ready(cluster).await;
        an_invalid_route_says_why(cluster, &running).await;
        references_are_followed(cluster).await;
        a_shadowed_route_learns_nothing_of_its_rival(cluster).await;
        two_metrics_are_a_warning(cluster).await;
        policies_say_which_is_in_force(cluster).await;
        other_writers_are_respected(cluster).await;
        assert!(cluster.get(&route("unseen").in_namespace("ignored")).await.unwrap()["status"].is_null());
        until_idle(&running).await;
        drop(running);

        let before =
            (cluster.list("http.keda.sh/v1beta1", "InterceptorRoute").await, cluster.list("v1", "Event").await);
        cluster.apply([service("marker")]).await;
        let restarted = operator(cluster).env("WAKEGATE_IGNORE_NAMESPACES", "ignored").start().await;
        catch_up(cluster, &restarted, "marker").await;
        assert_eq!(restarted.metrics().await.count("wakegate_operator_writes_total", &[]), 2, "the marker's only");
        let routes = cluster.list("http.keda.sh/v1beta1", "InterceptorRoute").await;
        assert!(before.0.iter().all(|route| routes.contains(route)));
        assert_eq!(cluster.list("v1", "Event").await.len(), before.1.len() + 1);
    });
}

fn message<'a>(object: &'a Value, name: &str) -> &'a str {
    text(&condition(object, name)["message"])
}

/// Waits for a false condition, and checks that Ready and an Event give its reason.
async fn until_fault(cluster: &Cluster, object: &Value, name: &str, naming: &str) -> Value {
    let stored = until(cluster, object, &format!("{name} to name {naming}"), |stored| {
        condition(stored, name)["status"] == "False" && message(stored, name).contains(naming)
    })
    .await;
    let (ready, reason) = (condition(&stored, "Ready"), &condition(&stored, name)["reason"]);
    assert_eq!((&ready["status"], &ready["reason"]), (&json!("False"), reason));
    until_event(cluster, object, "Warning", text(reason)).await;
    stored
}

async fn a_sleeping_app_is_ready(cluster: &Cluster) {
    let shop = route("shop");
    cluster.apply([service("shop"), endpoint_slice("shop", &[]), shop.clone()]).await;
    let stored = until_condition(cluster, &shop, "Ready", "True").await;
    let statuses = ["Accepted", "ResolvedRefs", "Scaled"].map(|name| text(&condition(&stored, name)["status"]));
    assert_eq!(statuses, ["True", "True", "False"]);
    let event = until_event(cluster, &shop, "Normal", "Reconciled").await;
    assert_eq!(event["involvedObject"]["uid"], stored["metadata"]["uid"]);

    let scaler = user_scaled_object("shop-scaler", json!({"interceptorRoute": "shop"}));
    cluster.apply([scaler.clone()]).await;
    let stored = until_condition(cluster, &shop, "Scaled", "True").await;
    assert!(message(&stored, "Scaled").contains("shop-scaler"));
    let ready = |status, reason| json!({"conditions": [{"type": "Ready", "status": status, "reason": reason, "message": "no such Deployment"}]});
    for (status, reason) in [("False", "TriggerError"), ("True", "ScaledObjectReady")] {
        set_status(cluster, &scaler, ready("False", "ScaledObjectCheckFailed")).await;
        let stored = until_not_ready(cluster, &shop, "ScaledObjectNotReady").await;
        assert!(message(&stored, "Ready").contains("no such Deployment"));
        set_status(cluster, &scaler, ready(status, reason)).await;
        until_condition(cluster, &shop, "Ready", "True").await;
    }
    cluster.apply([user_scaled_object("shop-scaler", json!({"interceptorRoute": "other"}))]).await;
    until_condition(cluster, &shop, "Scaled", "False").await;
}

async fn an_invalid_route_says_why(cluster: &Cluster, operator: &Wakegate) {
    let shop = route("shop");
    cluster.apply([shop.clone().spec(json!({"timeouts": {"readiness": "soon"}}))]).await;
    let stored = until_fault(cluster, &shop, "Accepted", "readiness").await;
    assert_eq!(condition(&stored, "Ready")["observedGeneration"], 2);
    let not_ready = async || operator.metrics().await.count("wakegate_operator_objects_not_ready", &[]);
    crate::support::eventually("the gauge to rise", async || not_ready().await == 1).await;

    cluster.apply([shop.clone()]).await;
    until_condition(cluster, &shop, "Ready", "True").await;
    crate::support::eventually("the gauge to fall", async || not_ready().await == 0).await;
}

async fn references_are_followed(cluster: &Cluster) {
    let refs = route("refs").spec(json!({"target": {"port": null, "portName": "web"}}));
    cluster.apply([refs.clone()]).await;
    until_fault(cluster, &refs, "ResolvedRefs", "refs").await;
    cluster.apply([service("refs")]).await;
    until_fault(cluster, &refs, "ResolvedRefs", "web").await;

    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "spare", "port": 80}}}});
    cluster.apply([route("refs").spec(fallback)]).await;
    until_fault(cluster, &refs, "ResolvedRefs", "spare").await;
    cluster.apply([service("spare")]).await;
    until_condition(cluster, &refs, "Ready", "True").await;

    let response = json!({"bodyFromConfigMap": {"name": "pages", "key": "wait.html"}});
    cluster.apply([route("refs").spec(json!({"coldStart": {"placeholder": {"response": response}}}))]).await;
    until_fault(cluster, &refs, "ResolvedRefs", "pages").await;
    let labels = json!({"http.keda.sh/response-body": "true"});
    let pages =
        object("v1", "ConfigMap", "pages").with(json!({"metadata": {"labels": labels}, "data": {"wait.html": "…"}}));
    cluster.apply([pages]).await;
    until_condition(cluster, &refs, "Ready", "True").await;

    cluster.delete(&service("refs")).await;
    until_condition(cluster, &refs, "ResolvedRefs", "False").await;
}

async fn a_shadowed_route_learns_nothing_of_its_rival(cluster: &Cluster) {
    let rules = json!({"rules": [{"hosts": ["contested.test"]}]});
    // Within one second, the greater namespace counts as the older.
    let winner = route("secret-app").in_namespace("zz-tenant").spec(rules.clone());
    let loser = route("loser").spec(rules);
    cluster.apply([namespace("zz-tenant"), winner.clone(), service("loser"), loser.clone()]).await;
    let stored = until_fault(cluster, &loser, "Accepted", "").await;
    let told = format!("{}{:?}", stored["status"], events_of(cluster, &loser).await);
    assert!(!told.contains("secret-app") && !told.contains("zz-tenant"), "{told}");

    cluster.delete(&winner).await;
    until_condition(cluster, &loser, "Ready", "True").await;

    let replaced = http_scaled_object("loser");
    cluster.apply([replaced.clone()]).await;
    until_fault(cluster, &replaced, "Accepted", "InterceptorRoute").await;
}

async fn two_metrics_are_a_warning(cluster: &Cluster) {
    let both = http_scaled_object("both").spec(json!({"scalingMetric": {"concurrency": {}, "requestRate": {}}}));
    cluster.apply([service("both"), both.clone()]).await;
    let stored = until_condition(cluster, &both, "Ready", "True").await;
    assert!(message(&stored, "Accepted").contains("requestRate"), "{stored}");
    until_event(cluster, &both, "Warning", text(&condition(&stored, "Accepted")["reason"])).await;
}

async fn policies_say_which_is_in_force(cluster: &Cluster) {
    // Without strict validation, the API server prunes the misspelt field.
    let pruned = route_policy("shop").spec(json!({"allowCidrs": ["10.0.0.0/8"]}));
    let collection = "/apis/wakegate.dev/v1alpha1/namespaces/default/routepolicies";
    assert_eq!(cluster.request("POST", collection, Some(("application/json", &pruned))).await.status, 201);
    until_fault(cluster, &pruned, "Accepted", "the policy says nothing").await;

    let first = route_policy("shop").spec(json!({"retry": {}}));
    cluster.apply([first.clone()]).await;
    let stored = until_condition(cluster, &first, "Ready", "True").await;
    assert!(condition(&stored, "Scaled").is_null());

    // Creation times count in seconds.
    let created: jiff::Timestamp = text(&stored["metadata"]["creationTimestamp"]).parse().unwrap();
    crate::support::eventually("the next second", async || jiff::Timestamp::now().as_second() > created.as_second())
        .await;
    let second = first.clone().with(json!({"metadata": {"name": "younger"}}));
    cluster.apply([second.clone()]).await;
    until_fault(cluster, &second, "Accepted", "shop").await;
    cluster.delete(&first).await;
    until_condition(cluster, &second, "Ready", "True").await;

    cluster.apply([second.clone().spec(json!({"dontWake": [{"userAgent": "(unclosed"}]}))]).await;
    until_fault(cluster, &second, "Accepted", "userAgent").await;
    assert_eq!(condition(&cluster.get(&route("shop")).await.unwrap(), "Ready")["status"], "True");

    let stray = route_policy("nowhere").spec(json!({"retry": {}}));
    cluster.apply([stray.clone()]).await;
    until_fault(cluster, &stray, "ResolvedRefs", "nowhere").await;
}

async fn other_writers_are_respected(cluster: &Cluster) {
    let (shop, long_ago) = (route("shop"), "2020-01-01T00:00:00Z");
    let entry = |name, status| json!({"type": name, "status": status, "reason": "Other", "message": "", "lastTransitionTime": long_ago});
    let conditions = [entry("example.test/Audited", "True"), entry("Accepted", "True"), entry("Ready", "False")];
    set_status(cluster, &shop, json!({"conditions": conditions})).await;
    let stored = until_condition(cluster, &shop, "Ready", "True").await;
    assert_eq!(*condition(&stored, "example.test/Audited"), conditions[0]);
    assert_eq!(condition(&stored, "Accepted")["lastTransitionTime"], long_ago);
    assert_ne!(condition(&stored, "Ready")["lastTransitionTime"], long_ago);
}
