//! CustomResourceDefinitions, generated from the types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::{http_scaled_object, interceptor_route, remote_service, route_policy};

const READY: (&str, &str, &str) = ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#);
const AGE: (&str, &str, &str) = ("Age", "date", ".metadata.creationTimestamp");

/// The definitions of HTTPScaledObject, InterceptorRoute, RoutePolicy and RemoteService.
pub fn ours() -> [Value; 4] {
    [http_scaled_objects(), interceptor_routes(), route_policies(), remote_services()]
}

/// Every custom kind that a manifest file is checked against.
pub fn all() -> Vec<Value> {
    // The ScaledObject is KEDA's to define and to validate, so any object passes.
    let version = json!({"schema": {"openAPIV3Schema": {"type": "object"}}});
    let scaled_objects = json!({"spec": {"names": {"kind": "ScaledObject"}, "versions": [version]}});
    ours().into_iter().chain([scaled_objects]).collect()
}

/// The structural schema of `T`, as Kubernetes wants it: no references, and no null types.
pub fn schema<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(RecursiveTransform(make_structural))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn make_structural(schema: &mut Schema) {
    schema.remove("title");
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned();
        schema.insert("type".into(), only.unwrap_or_default());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

fn http_scaled_objects() -> Value {
    let mut root = root::<http_scaled_object::Spec>();
    let status = &mut root["properties"]["status"]["properties"];
    status["targetService"] = json!({"type": "string", "description": "The Service and port that get the traffic."});
    status["targetWorkload"] = json!({"type": "string", "description": "The workload that is scaled."});
    let columns = [
        ("TargetWorkload", "string", ".status.targetWorkload"),
        ("TargetService", "string", ".status.targetService"),
        ("MinReplicas", "integer", ".spec.replicas.min"),
        ("MaxReplicas", "integer", ".spec.replicas.max"),
        AGE,
        READY,
    ];
    let mut crd = definition(("http.keda.sh", "v1alpha1"), ("HTTPScaledObject", "httpscaledobjects"), &root, &columns);
    crd["spec"]["names"]["shortNames"] = json!(["httpso"]);
    crd
}

fn interceptor_routes() -> Value {
    let mut root = root::<interceptor_route::Spec>();
    root["required"] = json!(["metadata", "spec"]);
    let columns = [("TargetService", "string", ".spec.target.service"), READY, AGE];
    definition(("http.keda.sh", "v1beta1"), ("InterceptorRoute", "interceptorroutes"), &root, &columns)
}

fn route_policies() -> Value {
    let mut root = root::<route_policy::Spec>();
    root["required"] = json!(["spec"]);
    let columns = [("Target", "string", ".spec.targetRefs[0].name"), READY, AGE];
    definition(("wakegate.dev", "v1alpha1"), ("RoutePolicy", "routepolicies"), &root, &columns)
}

fn remote_services() -> Value {
    let mut root = root::<remote_service::Spec>();
    root["required"] = json!(["spec"]);
    let status = &mut root["properties"]["status"]["properties"];
    status["phase"] = json!({"type": "string", "description": "Pending, Ready, Degraded or Unavailable."});
    status["path"] = json!({"type": "string", "description": "The local Service, the peer and the peer's Service."});
    status["ports"] = json!({"type": "string", "description": "The local Service's ports, with commas between them."});
    let columns = [
        ("Phase", "string", ".status.phase"),
        ("Path", "string", ".status.path"),
        ("Ports", "string", ".status.ports"),
        ("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#),
        AGE,
    ];
    definition(("wakegate.dev", "v1alpha1"), ("RemoteService", "remoteservices"), &root, &columns)
}

fn definition(
    (group, version): (&str, &str),
    (kind, plural): (&str, &str),
    root: &Value,
    columns: &[(&str, &str, &str)],
) -> Value {
    let columns: Vec<Value> =
        columns.iter().map(|(name, format, path)| json!({"name": name, "type": format, "jsonPath": path})).collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": kind.to_lowercase(),
            },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

fn root<Spec: JsonSchema>() -> Value {
    let spec = schema::<Spec>();
    json!({
        "type": "object",
        "description": spec["description"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": {
                "type": "object",
                "description": "What the operator last saw.",
                "properties": {"conditions": conditions()},
            },
        },
    })
}

/// Kubernetes' standard conditions, with the bounds that its API conventions give them.
fn conditions() -> Value {
    json!({
        "type": "array",
        "description": "The object's state, one aspect to an entry.",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["lastTransitionTime", "message", "reason", "status", "type"],
            "properties": {
                "type": {
                    "type": "string",
                    "description": "The aspect, such as Ready.",
                    "maxLength": 316,
                    "pattern": r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
                },
                "status": {"type": "string", "description": "Whether it holds.", "enum": ["True", "False", "Unknown"]},
                "reason": {
                    "type": "string",
                    "description": "The cause, for programs.",
                    "minLength": 1,
                    "maxLength": 1024,
                    "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$",
                },
                "message": {"type": "string", "description": "The cause, for people.", "maxLength": 32768},
                "observedGeneration": {
                    "type": "integer",
                    "format": "int64",
                    "description": "The generation of the object that this is about.",
                    "minimum": 0,
                },
                "lastTransitionTime": {"type": "string", "format": "date-time", "description": "When the status last changed."},
            },
        },
    })
}
