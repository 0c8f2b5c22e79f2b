//! What the operator's tests share.

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::{Cluster, Launch, Object, PATIENCE, Wakegate, eventually, route, service, yaml};

pub const FINALIZER: &str = "httpscaledobject.http.keda.sh";
pub const SCALER_ADDRESS: &str = "scaler.default:9090";

/// Installs a stand-in for KEDA's CRD, or the real one if `WAKEGATE_TEST_CRDS` has it.
pub async fn install_keda(cluster: &Cluster) {
    let real = env::var_os("WAKEGATE_TEST_CRDS")
        .and_then(|folder| fs::read_to_string(Path::new(&folder).join("keda.sh_scaledobjects.yaml")).ok());
    cluster.apply(yaml(real.as_deref().unwrap_or(include_str!("scaledobject-crd.yaml")))).await;
}

/// An operator with the administrator's rights.
pub fn operator(cluster: &Cluster) -> Launch {
    Wakegate::operator()
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "scaler")
        .env("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", "9090")
}

/// Names an object, or begins one.
pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}})
}

pub fn scaled_object(name: &str) -> Value {
    object("keda.sh/v1alpha1", "ScaledObject", name)
}

/// A ScaledObject as a user writes it, with these trigger metadata.
pub fn user_scaled_object(name: &str, metadata: Value) -> Value {
    let metadata = json!({"scalerAddress": SCALER_ADDRESS}).with(metadata);
    let triggers = json!([{"type": "external-push", "metadata": metadata}]);
    scaled_object(name).spec(json!({"scaleTargetRef": {"name": name}, "triggers": triggers}))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

/// Waits until the stored object passes `check`, and shows it if it never does.
pub async fn until(cluster: &Cluster, object: &Value, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    let nearly_over = Instant::now() + PATIENCE.mul_f32(0.9);
    eventually(what, async || {
        let stored = cluster.get(object).await;
        assert!(Instant::now() < nearly_over, "gave up on {what}: {}", stored.unwrap_or_default());
        stored.filter(&check)
    })
    .await
}

pub async fn until_gone(cluster: &Cluster, object: &Value) {
    eventually("the object to go", async || cluster.get(object).await.is_none()).await;
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    list(&object["status"]["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

/// Waits for a condition of the object's present generation, and returns the object.
pub async fn until_condition(cluster: &Cluster, object: &Value, name: &str, status: &str) -> Value {
    until(cluster, object, &format!("{name} to be {status}"), |stored| {
        let condition = condition(stored, name);
        condition["status"] == status && condition["observedGeneration"] == stored["metadata"]["generation"]
    })
    .await
}

pub async fn until_not_ready(cluster: &Cluster, object: &Value, reason: &str) -> Value {
    until(cluster, object, reason, |stored| {
        let ready = condition(stored, "Ready");
        ready["status"] == "False" && ready["reason"] == reason
    })
    .await
}

pub async fn events_of(cluster: &Cluster, object: &Value) -> Vec<Value> {
    let mut events = cluster.list("v1", "Event").await;
    events.retain(|event| {
        let involved = &event["involvedObject"];
        involved["kind"] == object["kind"] && involved["name"] == object["metadata"]["name"]
    });
    events
}

pub async fn until_event(cluster: &Cluster, object: &Value, kind: &str, reason: &str) -> Value {
    eventually(&format!("a {kind} Event {reason}"), async || {
        let events = events_of(cluster, object).await;
        events.into_iter().find(|event| event["type"] == kind && event["reason"] == reason)
    })
    .await
}

/// Merges into an object's status, as its controller would.
pub async fn set_status(cluster: &Cluster, object: &Value, status: Value) {
    let changes = Value::from_iter([("status", status)]);
    let path = cluster.path_of(object).await + "/status";
    let reply = cluster.request("PATCH", &path, Some(("application/merge-patch+json", &changes))).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
}

pub async fn until_idle(operator: &Wakegate) {
    let pending = async || operator.metrics().await.count("wakegate_operator_pending_objects", &[]);
    eventually("the operator to be idle", async || pending().await == 0).await;
}

/// Waits until the operator has looked at all there is, by having it answer for a new route. That
/// costs it one write of an InterceptorRoute and one Event.
pub async fn catch_up(cluster: &Cluster, operator: &Wakegate, marker: &str) {
    cluster.apply([service(marker)]).await;
    cluster.apply([route(marker)]).await;
    until_condition(cluster, &route(marker), "Ready", "True").await;
    until_idle(operator).await;
}

pub async fn writes(operator: &Wakegate, kind: &str) -> u64 {
    operator.metrics().await.count("wakegate_operator_writes_total", &[("kind", kind)])
}
