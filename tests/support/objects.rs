//! Kubernetes objects with the fields that most tests want. All are in `default`.

use std::net::SocketAddr;

use serde_json::{Value, json};

/// Edits that turn a stock object into the one a test needs.
pub trait Object: Sized {
    /// Applies a JSON merge patch: maps merge, `null` removes, and all else replaces.
    fn with(self, patch: Value) -> Self;

    fn spec(self, patch: Value) -> Self {
        self.with(Value::from_iter([("spec", patch)]))
    }

    fn in_namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    fn annotated(self, name: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {name: value}}}))
    }

    /// For a Service: its port's `appProtocol`.
    fn app_protocol(self, protocol: &str) -> Self {
        self.spec(json!({"ports": [{"name": "http", "port": 80, "appProtocol": protocol}]}))
    }
}

impl Object for Value {
    fn with(self, patch: Value) -> Self {
        let Value::Object(patch) = patch else {
            return patch;
        };
        let mut fields = match self {
            Value::Object(fields) => fields,
            _ => serde_json::Map::new(),
        };
        for (name, change) in patch {
            let old = fields.remove(&name).unwrap_or_default();
            if !change.is_null() {
                fields.insert(name, old.with(change));
            }
        }
        Value::Object(fields)
    }
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
    })
}

/// An InterceptorRoute from the host `NAME.test` to port 80 of the Service `NAME`.
pub fn route(name: &str) -> Value {
    object("http.keda.sh/v1beta1", "InterceptorRoute", name).spec(json!({
        "rules": [{"hosts": [format!("{name}.test")]}],
        "target": {"service": name, "port": 80},
        "scalingMetric": {"concurrency": {"targetValue": 100}},
    }))
}

/// The same as [`route`], in the older kind.
pub fn http_scaled_object(name: &str) -> Value {
    object("http.keda.sh/v1alpha1", "HTTPScaledObject", name).spec(json!({
        "hosts": [format!("{name}.test")],
        "scaleTargetRef": {"name": name, "service": name, "port": 80},
    }))
}

/// An empty RoutePolicy on the InterceptorRoute of the same name.
pub fn route_policy(name: &str) -> Value {
    object("wakegate.dev/v1alpha1", "RoutePolicy", name)
        .spec(json!({"targetRefs": [{"kind": "InterceptorRoute", "name": name}]}))
}

/// A Service with port 80, named `http`.
pub fn service(name: &str) -> Value {
    object("v1", "Service", name).spec(json!({"ports": [{"name": "http", "port": 80}]}))
}

/// A Service whose port 80 leads to the pods of the [`deployment`] of the same name.
pub fn selecting_service(name: &str) -> Value {
    service(name)
        .spec(json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}))
}

/// A Deployment at zero. Its one container is `app`, with the fields of `container`. The annotations go on its pods.
pub fn deployment(name: &str, container: Value, annotations: &[(&str, &str)]) -> Value {
    let ports = json!([{"name": "http", "containerPort": super::POD_PORT}]);
    let annotations: Value = annotations.iter().copied().collect();
    object("apps/v1", "Deployment", name).spec(json!({
        "replicas": 0,
        "selector": {"matchLabels": {"app": name}},
        "template": {
            "metadata": {"labels": {"app": name}, "annotations": annotations},
            "spec": {"containers": [json!({"name": "app", "image": "app", "ports": ports}).with(container)]},
        },
    }))
}

/// A ScaledObject that scales the Deployment `name` on the InterceptorRoute `name`, through the chart's scaler.
pub fn scaled_object_for(name: &str) -> Value {
    let metadata = json!({"scalerAddress": "wakegate-scaler.wakegate:9090", "interceptorRoute": name});
    object("keda.sh/v1alpha1", "ScaledObject", name)
        .spec(json!({"scaleTargetRef": {"name": name}, "triggers": [{"type": "external-push", "metadata": metadata}]}))
}

pub fn external_name(name: &str, host: &str) -> Value {
    object("v1", "Service", name).spec(json!({"type": "ExternalName", "externalName": host}))
}

/// The slice of `service`, with these ready pods. Without any, the workload is at zero.
pub fn endpoint_slice(service: &str, pods: &[SocketAddr]) -> Value {
    let first = pods.first().copied().unwrap_or(([0; 4], 8080).into());
    assert!(pods.iter().all(|pod| pod.port() == first.port()), "the pods of one slice share a port");
    let endpoints: Vec<Value> =
        pods.iter().map(|pod| json!({"addresses": [pod.ip()], "conditions": {"ready": true}})).collect();
    object("discovery.k8s.io/v1", "EndpointSlice", service).with(json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "addressType": if first.is_ipv4() { "IPv4" } else { "IPv6" },
        "ports": [{"name": "http", "port": first.port()}],
        "endpoints": endpoints,
    }))
}

/// A Service, its slice and a route to it.
pub fn workload(name: &str, pods: &[SocketAddr]) -> Vec<Value> {
    vec![service(name), endpoint_slice(name, pods), route(name)]
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// The objects in a stream of YAML documents.
pub fn yaml(text: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).expect("valid YAML");
    documents.into_iter().filter(Value::is_object).collect()
}

/// A ConfigMap that replies may take their bodies from.
pub fn config_map(name: &str, data: &Value) -> Value {
    let labels = json!({"http.keda.sh/response-body": "true"});
    object("v1", "ConfigMap", name).with(json!({"metadata": {"labels": labels}, "data": data}))
}
