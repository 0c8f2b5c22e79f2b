//! Where a scenario's objects live, and the objects that these suites share.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

pub const CLASS: &str = "wakegate";

/// On a cluster, scenarios see each other's objects, so each uses names of its own.
pub enum Stage<'a> {
    Files(Manifests),
    Cluster(&'a Cluster),
}

impl Stage<'_> {
    pub fn files() -> Self {
        Self::Files(Manifests::new([]))
    }

    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        match self {
            Self::Files(manifests) => manifests.apply(objects),
            Self::Cluster(cluster) => cluster.apply(objects).await,
        }
    }

    /// Creates objects that are younger than all so far.
    pub async fn apply_later(&self, objects: impl IntoIterator<Item = Value>) {
        // Creation times have whole seconds.
        let second = || SystemTime::UNIX_EPOCH.elapsed().as_ref().map(Duration::as_secs).unwrap();
        let start = second();
        if matches!(self, Self::Cluster(_)) {
            eventually("the next second", async || second() > start).await;
        }
        self.apply(objects.into_iter().map(|object| self.created(object, "2021-01-01T00:00:00Z"))).await;
    }

    /// Marks an object as older than those of [`Self::apply_later`].
    pub fn early(&self, object: Value) -> Value {
        self.created(object, "2020-01-01T00:00:00Z")
    }

    fn created(&self, object: Value, time: &str) -> Value {
        match self {
            Self::Files(_) => object.with(json!({"metadata": {"creationTimestamp": time}})),
            Self::Cluster(_) => object,
        }
    }

    pub async fn delete(&self, object: &Value) {
        match self {
            Self::Files(manifests) => manifests.delete(object),
            Self::Cluster(cluster) => cluster.delete(object).await,
        }
    }

    /// An interceptor in Ingress mode.
    pub fn launch(&self) -> Launch {
        let launch = Wakegate::interceptor().env("WAKEGATE_INGRESS_CLASS", CLASS);
        match self {
            Self::Files(manifests) => launch.manifests(manifests),
            Self::Cluster(cluster) => launch.kubeconfig(cluster.kubeconfig()),
        }
    }
}

/// An interceptor for the workload `shop`, with this policy.
pub async fn shop(pods: &[&Pod], policy: Value) -> (Wakegate, Manifests) {
    let manifests = shop_manifests(pods, policy);
    (Wakegate::interceptor().manifests(&manifests).start().await, manifests)
}

pub fn shop_manifests(pods: &[&Pod], policy: Value) -> Manifests {
    let addresses: Vec<_> = pods.iter().map(|pod| pod.address()).collect();
    Manifests::new(workload("shop", &addresses).into_iter().chain([route_policy("shop").spec(policy)]))
}

/// Replaces the pods of `shop`, and waits until the interceptor has seen that.
pub async fn scale(gate: &Wakegate, manifests: &Manifests, pods: &[&Pod]) {
    let addresses: Vec<_> = pods.iter().map(|pod| pod.address()).collect();
    let marker = format!("marker-{}", fastrand::u32(..));
    manifests.apply([endpoint_slice("shop", &addresses), route(&marker)]);
    gate.wait_route(&format!("default/{marker}")).await;
}

/// How many requests have been counted under `default/NAME`, which is what wakes an app.
pub async fn counted(gate: &Wakegate, name: &str) -> u64 {
    gate.queue().await[format!("default/{name}")]["RequestCount"].as_u64().expect("the route is listed")
}

/// An Ingress from `NAME.test` to the Service `NAME`, with the certificate in the Secret `NAME`.
pub fn ingress(name: &str) -> Value {
    ingress_for(name, &format!("{name}.test"), "/")
}

pub fn ingress_for(name: &str, host: &str, path: &str) -> Value {
    let backend = json!({"service": {"name": name, "port": {"name": "http"}}});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "ingressClassName": CLASS,
            "tls": [{"hosts": [host], "secretName": name}],
            "rules": [{"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}}],
        },
    })
}

/// A Service, its slice, an [`ingress`] and its Secret.
pub fn site(name: &str, pods: &[&Pod], identity: &Identity) -> Vec<Value> {
    let addresses: Vec<_> = pods.iter().map(|pod| pod.address()).collect();
    vec![service(name), endpoint_slice(name, &addresses), tls_secret(name, identity), ingress(name)]
}

/// A RoutePolicy on the object of this kind and the same name.
pub fn policy_on(kind: &str, name: &str, spec: Value) -> Value {
    route_policy(name).spec(json!({"targetRefs": [{"kind": kind, "name": name}]})).spec(spec)
}

pub fn tls_secret(name: &str, identity: &Identity) -> Value {
    secret(name, "kubernetes.io/tls", &[("tls.crt", &identity.cert_pem), ("tls.key", &identity.key_pem)])
}

pub fn ca_secret(name: &str, authority: &Authority) -> Value {
    secret(name, "Opaque", &[("ca.crt", &authority.pem())])
}

fn secret(name: &str, kind: &str, files: &[(&str, &str)]) -> Value {
    let data: Value = files.iter().map(|(key, text)| (*key, BASE64_STANDARD.encode(text))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default"}, "type": kind, "data": data})
}

/// Whether a handshake for `name` succeeds, and with exactly this certificate.
pub async fn serves(gate: &Wakegate, name: &str, authority: &Authority, identity: &Identity) -> bool {
    let stream = connect_tls(gate.proxy_tls(), name, authority.client_config(&[], None)).await;
    stream.is_ok_and(|stream| stream.get_ref().1.peer_certificates().unwrap()[0] == identity.cert())
}
