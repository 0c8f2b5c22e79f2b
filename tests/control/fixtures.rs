//! Objects and waits that these tests share.

use serde_json::{Value, json};

use crate::support::{Identity, Object, Wakegate, connect_tls, eventually, route};

pub fn created_on(day: u8, object: Value) -> Value {
    object.with(json!({"metadata": {"creationTimestamp": format!("2026-01-{day:02}T00:00:00Z")}}))
}

/// A route that answers `NAME.test` with its name, and needs no pod.
pub fn answering(name: &str) -> Value {
    route(name).spec(json!({"staticRoutes": [{"rules": [{}], "responseMode": "Always", "response": {"body": name}}]}))
}

pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// An Ingress of the class `wakegate` with one host. Paths are a type, a path and a Service.
pub fn ingress(name: &str, host: &str, paths: &[(&str, &str, &str)]) -> Value {
    let paths: Vec<_> =
        paths.iter().map(|(kind, path, to)| json!({"pathType": kind, "path": path, "backend": backend(to)})).collect();
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"ingressClassName": "wakegate", "rules": [{"host": host, "http": {"paths": paths}}]},
    })
}

/// A ScaledObject as a user writes it. `subject` is the trigger's key, such as `interceptorRoute` or `service`.
pub fn scaled_object_for(subject: &str, name: &str) -> Value {
    json!({
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": format!("{}-{name}", subject.to_lowercase()), "namespace": "default"},
        "spec": {"scaleTargetRef": {"name": name}, "triggers": [{"type": "external-push", "metadata": {subject: name}}]},
    })
}

pub fn tls_secret(name: &str, identity: &Identity) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": name, "namespace": "default"},
        "stringData": {"tls.crt": identity.cert_pem, "tls.key": identity.key_pem},
    })
}

pub async fn wait_status(gate: &Wakegate, host: &str, status: u16) {
    eventually(&format!("{host} to answer {status}"), async || gate.get(host, "/").await.status == status).await;
}

pub async fn wait_text(gate: &Wakegate, host: &str, text: &str) {
    eventually(&format!("{host} to answer {text:?}"), async || gate.get(host, "/").await.text() == text).await;
}

/// How many objects of this name have a problem with this reason, by the metric.
pub async fn problems(gate: &Wakegate, name: &str, reason: &str) -> u64 {
    gate.metrics().await.count("wakegate_object_problems", &[("object_name", name), ("reason", reason)])
}

pub async fn wait_problem(gate: &Wakegate, name: &str, reason: &str) {
    eventually(&format!("{name} to be reported as {reason}"), async || problems(gate, name, reason).await == 1).await;
}

/// Whether the TLS port shows exactly this certificate for `host`.
pub async fn serves(gate: &Wakegate, authority: &crate::support::Authority, host: &str, identity: &Identity) -> bool {
    let stream = connect_tls(gate.proxy_tls(), host, authority.client_config(&["http/1.1"], None)).await;
    stream.is_ok_and(|stream| stream.get_ref().1.peer_certificates().unwrap()[0] == identity.cert())
}
