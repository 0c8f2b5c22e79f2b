//! Checks a document against its kind's schema, as the API server would have.
//!
//! A JSON Schema validator does not do this job, because Kubernetes gives its schemas more meaning than JSON Schema
//! does. The test at the end has the cases.

use std::sync::OnceLock;

use k8s_openapi::api::{core, discovery, networking};
use serde_json::{Map, Value};

use crate::api::crds;
use crate::model::Kind;

/// What is wrong with the document, each as `field: cause`.
pub fn validate(kind: Kind, document: &Value) -> Vec<String> {
    static SCHEMAS: [OnceLock<Value>; Kind::ALL.len()] = [const { OnceLock::new() }; _];
    let schema = SCHEMAS[kind as usize].get_or_init(|| slim(schema_of(kind)));
    let ours =
        matches!(kind, Kind::HttpScaledObject | Kind::InterceptorRoute | Kind::RoutePolicy | Kind::RemoteService);
    let mut validator = Validator { strict: ours, found: Vec::new() };
    validator.value(schema, document, "");
    validator.found
}

fn schema_of(kind: Kind) -> Value {
    let mut schema = match kind {
        Kind::Service => crds::schema::<core::v1::Service>(),
        Kind::ConfigMap | Kind::Settings => crds::schema::<core::v1::ConfigMap>(),
        Kind::Secret => crds::schema::<core::v1::Secret>(),
        Kind::EndpointSlice => crds::schema::<discovery::v1::EndpointSlice>(),
        Kind::Ingress => crds::schema::<networking::v1::Ingress>(),
        Kind::IngressClass => crds::schema::<networking::v1::IngressClass>(),
        _ => {
            let crd = crds::all().into_iter().find(|crd| crd["spec"]["names"]["kind"] == kind.name());
            crd.unwrap_or_default()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
        }
    };
    schema["properties"]["metadata"] = crds::schema::<k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta>();
    // Status is the cluster's to write, and is never read from a file.
    schema["properties"]["status"] = Value::Null;
    if kind == Kind::EndpointSlice {
        // The API server itself writes `endpoints: null`.
        schema["required"] = Value::Null;
    }
    schema
}

/// Drops the descriptions, which are most of a schema's size.
fn slim(mut schema: Value) -> Value {
    if let Value::Object(fields) = &mut schema {
        fields.retain(|name, value| !(name == "description" && value.is_string()));
        for value in fields.values_mut() {
            *value = slim(value.take());
        }
    }
    schema
}

/// The known name that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    known.into_iter().min_by_key(|other| distance(other)).filter(|other| distance(other) <= 1 + other.len() / 8)
}

struct Validator {
    /// Kubernetes' own kinds gain fields with each release, so there only near misses are mistakes.
    strict: bool,
    found: Vec<String>,
}

impl Validator {
    fn report(&mut self, path: &str, cause: impl std::fmt::Display) {
        self.found.push(format!("{}: {cause}", path.trim_start_matches('.')));
    }

    fn value(&mut self, schema: &Value, value: &Value, path: &str) {
        match (schema["type"].as_str(), value) {
            (Some("object"), Value::Object(fields)) => self.object(schema, fields, path),
            (Some("array"), Value::Array(items)) => self.array(schema, items, path),
            (Some("string"), Value::String(text)) => self.string(schema, text, path),
            (Some("integer"), Value::Number(number)) if number.is_i64() => {
                self.integer(schema, number.as_i64().unwrap_or_default(), path);
            }
            (Some("boolean"), Value::Bool(_)) | (None, _) => {}
            (Some(expected), found) => {
                // The value itself is left out, because it may be part of a Secret.
                let hint = match (expected, found) {
                    ("string", Value::Number(_) | Value::Bool(_)) => "; put it in quotes",
                    ("integer", Value::String(text)) if text.parse::<i64>().is_ok() => "; remove the quotes",
                    ("integer", Value::Number(_)) => " with a fraction, or too large",
                    _ => "",
                };
                self.report(
                    path,
                    format_args!("expected {}, found {}{hint}", describe(expected), describe(type_of(found))),
                );
            }
        }
    }

    fn object(&mut self, schema: &Value, fields: &Map<String, Value>, path: &str) {
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                self.report(&format!("{path}.{name}"), "is required");
            }
        }
        for (name, value) in fields {
            let path = format!("{path}.{name}");
            let Some(known) = schema["properties"].as_object() else {
                self.value(&schema["additionalProperties"], value, &path);
                continue;
            };
            if let Some(schema) = known.get(name) {
                self.value(schema, value, &path);
            } else if let Some(meant) = closest(name, known.keys().map(String::as_str)) {
                self.report(&path, format_args!("unknown field; did you mean {meant}?"));
            } else if self.strict {
                let known: Vec<_> = known.keys().map(String::as_str).collect();
                self.report(&path, format_args!("unknown field; expected one of {}", known.join(", ")));
            }
        }
    }

    fn array(&mut self, schema: &Value, items: &[Value], path: &str) {
        self.size(items.len(), (&schema["minItems"], &schema["maxItems"]), "entries", path);
        let mut seen = std::collections::HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let path = format!("{path}[{index}]");
            self.value(&schema["items"], item, &path);
            let identity = match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => item.as_str(),
                Some("map") => schema["x-kubernetes-list-map-keys"][0].as_str().and_then(|key| item[key].as_str()),
                _ => None,
            };
            if let Some(identity) = identity.filter(|identity| !seen.insert(*identity)) {
                self.report(&path, format_args!("{identity:?} is listed twice"));
            }
        }
    }

    fn string(&mut self, schema: &Value, text: &str, path: &str) {
        self.size(text.chars().count(), (&schema["minLength"], &schema["maxLength"]), "characters", path);
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.iter().any(|choice| choice == text))
        {
            let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
            self.report(path, format_args!("expected one of {}, found {text:?}", choices.join(", ")));
        }
    }

    fn integer(&mut self, schema: &Value, number: i64, path: &str) {
        let (least, most) =
            if schema["format"] == "int32" { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
        let least = schema["minimum"].as_i64().unwrap_or(least);
        let most = schema["maximum"].as_i64().unwrap_or(most);
        if number < least {
            self.report(path, format_args!("expected at least {least}, found {number}"));
        } else if number > most {
            self.report(path, format_args!("expected at most {most}, found {number}"));
        }
    }

    fn size(&mut self, size: usize, (least, most): (&Value, &Value), unit: &str, path: &str) {
        // Every lower bound in these schemas is 1.
        if size == 0 && least.as_u64().is_some_and(|least| least > 0) {
            self.report(path, "must not be empty");
        } else if let Some(most) = most.as_u64().filter(|most| size as u64 > *most) {
            self.report(path, format_args!("expected at most {most} {unit}, found {size}"));
        }
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn describe(schema_type: &str) -> &'static str {
    match schema_type {
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "string" => "text",
        "array" => "a list",
        "object" => "a mapping",
        _ => "nothing",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Under JSON Schema's rules, all but the last of these are valid against the CRD. Validators quote the value
    /// in the last, which for a Secret would put a key in the log.
    #[test]
    fn kubernetes_rules_that_json_schema_lacks_are_applied() {
        let headers = json!([{"name": "a"}, {"name": "a", "value": "b"}]);
        for (field, value, finding) in [
            ("rules", json!([{"host": ["a"]}]), "spec.rules[0].host: unknown field; did you mean hosts?"),
            ("rules", json!([{"hosts": ["a", "a"]}]), "spec.rules[0].hosts[1]: \"a\" is listed twice"),
            ("rules", json!([{"headers": headers}]), "spec.rules[0].headers[1]: \"a\" is listed twice"),
            (
                "scalingMetric",
                json!({"concurrency": {"targetValue": 5_000_000_000_u64}}),
                "spec.scalingMetric.concurrency.targetValue: expected at most 2147483647, found 5000000000",
            ),
            (
                "target",
                json!({"service": "a", "port": "hunter2"}),
                "spec.target.port: expected a whole number, found text",
            ),
        ] {
            let mut spec =
                json!({"target": {"service": "a", "port": 80}, "scalingMetric": {"concurrency": {"targetValue": 1}}});
            spec[field] = value;
            assert_eq!(validate(Kind::InterceptorRoute, &json!({"metadata": {}, "spec": spec})), [finding]);
        }
    }
}
