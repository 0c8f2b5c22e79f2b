//! What the operator reads from a Service.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::model::{self, Adoption, Metadata, Obstacle, PROXY_LABEL};
use crate::operator::conditions::Fault;

/// The Service as the interceptors read it.
pub fn model(service: &Service) -> Option<model::Service> {
    let ObjectMeta { name, annotations, owner_references, .. } = &service.metadata;
    let metadata = json!({"name": name.as_deref().unwrap_or_default(), "annotations": annotations.clone().unwrap_or_default(), "ownerReferences": owner_references});
    let metadata = Metadata::of(&json!({"metadata": metadata}).to_string()).ok()?;
    model::Service::decode(&serde_json::to_string(&service.spec).ok()?, &metadata).ok()
}

pub fn adoption(service: &Service) -> Option<Adoption> {
    model(service)?.adoption
}

/// Whether the operator has made it for the RemoteService of its name.
pub fn is_imported(service: &Service) -> bool {
    !service.owner_references().is_empty() && model(service).is_some_and(|service| service.is_imported)
}

/// What in the Service's own spec cannot be carried through the interceptors.
pub fn refusal(service: &Service) -> Option<Fault> {
    let obstacle = model(service)?.obstacle?;
    let reason = match obstacle {
        Obstacle::ExternalName => "ExternalName",
        Obstacle::Headless => "Headless",
        Obstacle::NoSelector => "NoSelector",
        Obstacle::NotTcp => "NotTcp",
        Obstacle::LocalTrafficPolicy => "LocalTrafficPolicy",
        Obstacle::SessionAffinity => "SessionAffinity",
    };
    Some(Fault::new(reason, &obstacle.to_string()))
}

/// The selector without wakegate's key.
pub fn selector(service: &Service) -> BTreeMap<String, String> {
    let mut selector = service.spec.as_ref().and_then(|spec| spec.selector.clone()).unwrap_or_default();
    selector.remove(PROXY_LABEL);
    selector
}

pub fn ports(service: &Service) -> &[ServicePort] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

pub fn number(port: &ServicePort) -> u16 {
    port.port.try_into().unwrap_or_default()
}

pub fn is_headless(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None"))
}

pub fn is_external_name(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("ExternalName"))
}

/// The `ownerReferences` of an object that goes when the Service does.
pub fn as_owner(service: &Service) -> Value {
    json!([{"apiVersion": "v1", "kind": "Service", "name": service.name_any(), "uid": service.uid(), "controller": true}])
}
