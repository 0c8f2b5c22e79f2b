//! The metadata of an object of any kind.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::annotations;
use super::key::{Key, Kind};
use super::labels::Labels;

pub const BODY_LABEL: &str = "http.keda.sh/response-body";
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// The few fields of an object's metadata that are used.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    namespace: String,
    pub(super) uid: String,
    pub resource_version: String,
    creation_timestamp: Option<jiff::Timestamp>,
    /// A manifest may have values that are not strings.
    labels: Option<BTreeMap<String, Value>>,
    /// Only those that wakegate reads, so that gaining another is not a change.
    #[serde(deserialize_with = "annotations::of_interest")]
    pub(super) annotations: BTreeMap<String, String>,
    owner_references: Option<Vec<Owner>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: String,
    kind: String,
    name: String,
    controller: Option<bool>,
}

impl Metadata {
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        Ok(serde_json::from_str::<Head>(json)?.metadata)
    }

    pub fn key(&self, kind: Kind) -> Key {
        let namespace = match self.namespace.as_str() {
            _ if !kind.is_namespaced() => "",
            "" => "default",
            namespace => namespace,
        };
        Key::new(namespace, &self.name)
    }

    /// Whether the object's controller is the RemoteService of the same name.
    pub(super) fn belongs_to_remote_service(&self) -> bool {
        let ours = (Kind::RemoteService.api_version(), Kind::RemoteService.name(), &self.name, Some(true));
        self.owner_references.iter().flatten().any(|it| (&*it.api_version, &*it.kind, &it.name, it.controller) == ours)
    }

    pub fn service_name(&self) -> Option<&str> {
        self.label(SERVICE_LABEL)
    }

    pub(super) fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name)?.as_str()
    }

    pub(super) fn labels(&self) -> Labels {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Labels::new(self.labels.iter().flatten().map(|(name, value)| (name.as_str(), text(value))))
    }

    /// In Unix seconds. A manifest without one would be created last.
    pub(super) fn created(&self) -> i64 {
        self.creation_timestamp.map_or(i64::MAX, jiff::Timestamp::as_second)
    }
}
