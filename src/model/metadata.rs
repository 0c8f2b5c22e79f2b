//! The metadata of an object of any kind.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::annotations;
use super::key::{Key, Kind};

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
    pub(super) labels: Option<Labels>,
    /// Only those that wakegate reads, so that gaining another is not a change.
    #[serde(deserialize_with = "annotations::of_interest")]
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: Option<String>,
    #[serde(rename = "http.keda.sh/response-body")]
    pub(super) body: Option<String>,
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

    pub fn service_name(&self) -> Option<&str> {
        self.labels.as_ref()?.service.as_deref()
    }

    /// In Unix seconds. A manifest without one would be created last.
    pub(super) fn created(&self) -> i64 {
        self.creation_timestamp.map_or(i64::MAX, jiff::Timestamp::as_second)
    }
}
