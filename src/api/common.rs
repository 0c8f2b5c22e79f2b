//! Parts that several kinds share.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::json;

/// A header that a request must carry.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub struct HeaderMatch {
    /// The header's name, in any letter case.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The exact value. Left out, any value matches.
    pub value: Option<String>,
}

/// A reply that the proxy makes without the app.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.body) && has(self.bodyFromConfigMap))",
    "message": "set 'body' or 'bodyFromConfigMap', not both",
}]))]
pub struct StaticResponse {
    /// The status: 200 by default for a static route, otherwise 503.
    #[schemars(range(min = 100, max = 599))]
    pub status_code: Option<i32>,
    /// Headers of the reply.
    pub headers: Option<BTreeMap<String, String>>,
    /// The body, written out.
    #[schemars(length(max = 32768))]
    pub body: Option<String>,
    /// The body, from a ConfigMap. Without a key, the request's path picks one.
    pub body_from_config_map: Option<ConfigMapKey>,
}

/// An entry of a ConfigMap.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub struct ConfigMapKey {
    /// A ConfigMap in this namespace with the label `http.keda.sh/response-body: "true"`.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The entry to serve. Its extension sets the Content-Type.
    pub key: Option<String>,
}

pub(super) fn default_window() -> String {
    "1m".into()
}

pub(super) fn default_granularity() -> String {
    "1s".into()
}

/// Adds the rule that a reference to a Service gives its port either by number or by name.
pub(super) fn exactly_one_port(schema: &mut Schema) {
    let rules = json!([{
        "rule": "has(self.port) != has(self.portName)",
        "message": "set exactly one of 'port' and 'portName'",
    }]);
    schema.insert("x-kubernetes-validations".into(), rules);
}
