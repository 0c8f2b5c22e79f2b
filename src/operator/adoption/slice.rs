//! An EndpointSlice, in a form that is small enough to keep for every Service of the cluster.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{self as api, EndpointConditions, EndpointPort, EndpointSlice};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{private, service};
use crate::membership::{INTERCEPTORS, LEADS_TO_LABEL, MANAGER_LABEL};
use crate::model::{Key, SERVICE_LABEL, SLICE_MANAGER};

/// What follows the Service's name in the names of our slices. A Service's name has no dot.
const SUFFIX: &str = ".wakegate-ipv";
/// Marks the slices of a Service that stands for a RemoteService.
pub const IMPORTED_LABEL: &str = "wakegate.dev/imported";
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn all_of(service: &Service) -> Vec<Self> {
        let names = service.spec.iter().flat_map(|spec| spec.ip_families.iter().flatten());
        names.filter_map(|name| Self::named(name)).collect()
    }

    fn named(name: &str) -> Option<Self> {
        [Self::V4, Self::V6].into_iter().find(|family| family.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    conditions: EndpointConditions,
    /// Its node, zone, hostname and so on. They are kept only where they may be copied or compared.
    details: Option<Box<api::Endpoint>>,
}

impl Endpoint {
    pub fn ready(address: IpAddr) -> Self {
        Self { address, conditions: EndpointConditions::default(), details: None }.explicit()
    }

    fn of(mut endpoint: api::Endpoint, keeps_details: bool) -> Option<Self> {
        let address = std::mem::take(&mut endpoint.addresses).first()?.parse().ok()?;
        let conditions = endpoint.conditions.take().unwrap_or_default();
        let details = (keeps_details && endpoint != api::Endpoint::default()).then(|| Box::new(endpoint));
        Some(Self { address, conditions, details })
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    pub fn is_terminating(&self) -> bool {
        self.conditions.terminating == Some(true)
    }

    /// With all three conditions set. Some gateways take a missing one for false.
    pub fn explicit(mut self) -> Self {
        self.conditions = EndpointConditions {
            ready: Some(self.is_ready()),
            serving: self.conditions.serving.or(Some(self.is_ready())),
            terminating: Some(self.is_terminating()),
        };
        self
    }

    fn object(&self) -> api::Endpoint {
        let (addresses, conditions) = (vec![self.address.to_string()], Some(self.conditions.clone()));
        api::Endpoint { addresses, conditions, ..self.details.as_deref().cloned().unwrap_or_default() }
    }
}

/// Where a slice leads.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub family: Family,
    pub is_to_interceptors: bool,
    pub ports: Vec<EndpointPort>,
    /// In the order of their addresses.
    pub endpoints: Vec<Endpoint>,
}

impl Content {
    pub fn has_ready(&self) -> bool {
        self.endpoints.iter().any(Endpoint::is_ready)
    }

    /// The name of a Service's slice of this family. Only pods ever need more than the first.
    pub fn name(&self, service: &Key, index: usize) -> Key {
        let version = if self.family == Family::V4 { 4 } else { 6 };
        let number = if index == 0 { String::new() } else { format!("-{index}") };
        service.sibling(&format!("{}{SUFFIX}{version}{number}", service.name()))
    }

    pub fn object(&self, key: &Key, service: &Service) -> Value {
        let mut labels = json!({
            SERVICE_LABEL: service.name_any(),
            MANAGER_LABEL: SLICE_MANAGER,
            LEADS_TO_LABEL: if self.is_to_interceptors { INTERCEPTORS } else { "pods" },
        });
        if service::is_imported(service) {
            labels[IMPORTED_LABEL] = "true".into();
        }
        if service::is_headless(service) {
            labels[HEADLESS_LABEL] = "".into();
        }
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": key.name(), "labels": labels, "ownerReferences": service::as_owner(service)},
            "addressType": self.family.name(),
            "ports": self.ports,
            "endpoints": self.endpoints.iter().map(Endpoint::object).collect::<Vec<_>>(),
        })
    }
}

pub struct Slice {
    pub key: Key,
    pub service: Key,
    pub content: Content,
    pub writer: Writer,
}

pub enum Writer {
    /// Kubernetes, for the private Service of this one.
    Private(Key),
    Wakegate(Box<Written>),
    Other,
}

pub struct Written {
    pub version: String,
    /// When this version arrived.
    pub seen: Instant,
    /// The uid of its owner, unless its labels have been tampered with.
    pub intact_for: Option<String>,
}

impl Slice {
    /// `None` for one that belongs to no Service or holds no addresses.
    pub fn of(key: Key, object: EndpointSlice) -> Option<Self> {
        let label = |name| object.labels().get(name).map(String::as_str);
        // The name counts too, so that a slice whose labels were edited is still found and repaired.
        let named_for = key.name().split_once(SUFFIX).map(|(service, _)| service);
        let service = key.sibling(named_for.or(label(SERVICE_LABEL))?);
        let is_managed = label(MANAGER_LABEL) == Some(SLICE_MANAGER);
        let writer = if is_managed || named_for.is_some() {
            let is_intact = is_managed && label(SERVICE_LABEL) == named_for && label(LEADS_TO_LABEL).is_some();
            Writer::Wakegate(Box::new(Written {
                version: object.resource_version().unwrap_or_default(),
                seen: Instant::now(),
                intact_for: object.owner_references().first().filter(|_| is_intact).map(|owner| owner.uid.clone()),
            }))
        } else {
            // Kubernetes copies a Service's labels to its slices.
            label(private::LABEL).map_or(Writer::Other, |owner| Writer::Private(key.sibling(owner)))
        };
        let is_to_interceptors = label(LEADS_TO_LABEL) == Some(INTERCEPTORS) && matches!(writer, Writer::Wakegate(_));
        let (family, keeps_details) = (Family::named(&object.address_type)?, !matches!(writer, Writer::Other));
        let mut endpoints: Vec<_> =
            object.endpoints.into_iter().filter_map(|it| Endpoint::of(it, keeps_details)).collect();
        endpoints.sort_by_key(|endpoint| endpoint.address);
        let mut ports = object.ports.unwrap_or_default();
        ports.sort_by(|one, other| one.name.cmp(&other.name));
        endpoints.shrink_to_fit();
        ports.shrink_to_fit();
        Some(Self { key, service, content: Content { family, is_to_interceptors, ports, endpoints }, writer })
    }

    pub fn written(&self) -> Option<&Written> {
        match &self.writer {
            Writer::Wakegate(written) => Some(written),
            Writer::Private(_) | Writer::Other => None,
        }
    }
}
