//! Services and their EndpointSlices.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::adoption::{Adoption, PROXY_LABEL, SLICE_MANAGER, WAKE_ONLY};
use super::fields::Port;
use super::json::parse;
use super::key::Key;
use super::labels::Labels;
use super::metadata::Metadata;
use crate::routing::Carriage;
use crate::upstream::{AppProtocol, short_digest};

#[derive(Hash)]
pub struct Service {
    pub ports: Box<[NamedPort]>,
    pub external_name: Option<Arc<str>>,
    pub prefers_ipv6: bool,
    pub is_headless: bool,
    /// In the form of a `labelSelector`, and without the label that asks for adoption.
    pub selector: Option<Arc<str>>,
    pub cluster_ips: Box<[IpAddr]>,
    pub labels: Labels,
    pub adoption: Option<Adoption>,
    /// The operator has made it for the RemoteService of the same name.
    pub is_imported: bool,
    /// A digest of its UID, which clients outside the cluster cannot know.
    pub secret: u64,
    /// What in its spec keeps wakegate from carrying its traffic.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Obstacle {
    #[error("an ExternalName Service has no endpoints")]
    ExternalName,
    #[error("a headless Service's clients dial the app's own port, which the interceptors do not have")]
    Headless,
    #[error("the Service selects no pods: its selector has no label of the app's own")]
    NoSelector,
    #[error("the Service has a UDP or SCTP port, and wakegate carries only TCP")]
    NotTcp,
    #[error("a Local traffic policy needs an endpoint on the caller's node, where no interceptor need be")]
    LocalTrafficPolicy,
    #[error("sessionAffinity ClientIP would keep a client on one interceptor, and not on one pod")]
    SessionAffinity,
}

#[derive(Hash)]
pub struct NamedPort {
    pub name: Box<str>,
    pub number: u16,
    /// A Service's `targetPort`, if that is a number.
    pub target: Option<u16>,
    /// The same, if it is a name.
    pub target_name: Option<Arc<str>>,
    pub protocol: AppProtocol,
    /// `appProtocol` as it is written.
    pub app_protocol: Option<Box<str>>,
    pub carriage: Carriage,
    pub node_port: Option<u16>,
}

/// The addresses of one slice.
#[derive(Hash)]
pub struct Slice {
    pub service: Key,
    pub ports: Box<[NamedPort]>,
    pub ready: Box<[IpAddr]>,
    pub unready: Box<[IpAddr]>,
    /// Its label says that Kubernetes' own controller writes it.
    is_managed: bool,
    /// Its label says that wakegate writes it, so it leads to the interceptors or repeats another slice.
    pub is_wakegates: bool,
    /// In Unix seconds.
    pub created: i64,
}

/// Every endpoint of one slice.
#[derive(Hash)]
pub struct Replicas(pub Vec<Endpoint>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub terminating: bool,
    /// The same for both addresses of a dual-stack pod.
    pub pod: Option<Box<str>>,
    /// Names and numbers.
    pub ports: Arc<[(Box<str>, u16)]>,
}

impl Service {
    pub fn decode(spec: &str, metadata: &Metadata) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            r#type: Option<String>,
            external_name: Option<String>,
            ports: Option<Vec<WirePort>>,
            ip_families: Option<Vec<String>>,
            selector: Option<BTreeMap<String, String>>,
            #[serde(rename = "clusterIP")]
            cluster_ip: Option<String>,
            #[serde(rename = "clusterIPs")]
            cluster_ips: Option<Vec<String>>,
            internal_traffic_policy: Option<String>,
            external_traffic_policy: Option<String>,
            session_affinity: Option<String>,
        }
        let mut spec: Spec = parse("spec", spec)?;
        let external_name = match (spec.r#type.as_deref(), spec.external_name) {
            (Some("ExternalName"), Some(name)) if !name.is_empty() => Some(name.into()),
            (Some("ExternalName"), _) => return Err("spec.externalName: is required".into()),
            _ => None,
        };
        let prefers_ipv6 = spec.ip_families.iter().flatten().next().is_some_and(|family| family == "IPv6");
        // With any value, the label leaves the Service without endpoints of its own, so any value adopts it.
        let adoption = match spec.selector.as_mut().and_then(|selector| selector.remove(PROXY_LABEL)) {
            Some(_) => Some(Adoption::Proxy),
            None => metadata.annotations.get(WAKE_ONLY).filter(|value| *value == "true").map(|_| Adoption::WakeOnly),
        };
        let terms: Vec<_> = spec.selector.iter().flatten().map(|(name, value)| format!("{name}={value}")).collect();
        let cluster_ips = spec.cluster_ips.as_deref().unwrap_or(spec.cluster_ip.as_slice());
        let is_headless = cluster_ips.iter().any(|address| address == "None");
        let is_imported = metadata.belongs_to_remote_service();
        let policies = [&spec.internal_traffic_policy, &spec.external_traffic_policy];
        let obstacles = [
            (external_name.is_some(), Obstacle::ExternalName),
            (is_headless, Obstacle::Headless),
            (terms.is_empty(), Obstacle::NoSelector),
            (spec.ports.iter().flatten().any(|port| !port.is_tcp()), Obstacle::NotTcp),
            (policies.into_iter().flatten().any(|policy| policy == "Local"), Obstacle::LocalTrafficPolicy),
            (spec.session_affinity.is_some_and(|affinity| affinity == "ClientIP"), Obstacle::SessionAffinity),
        ];
        Ok(Self {
            labels: metadata.labels(),
            adoption: adoption.filter(|_| !is_imported),
            is_imported,
            secret: short_digest(&metadata.uid),
            obstacle: obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle)),
            ports: tcp_ports(spec.ports),
            external_name,
            prefers_ipv6,
            is_headless,
            selector: (!terms.is_empty()).then(|| terms.join(",").into()),
            cluster_ips: cluster_ips.iter().filter_map(|address| address.parse().ok()).collect(),
        })
    }

    /// Whether the slice lists pods that the Service selects, as opposed to addresses that someone wrote down.
    /// The label alone could be forged, but the controller corrects such a slice if its Service has a selector.
    pub fn selects(&self, slice: &Slice) -> bool {
        self.selector.is_some() && slice.is_managed
    }

    /// Whether a route may name this port. A Service that is only a DNS name need not list its ports.
    pub fn has_port(&self, wanted: &Port) -> bool {
        let is_name_only = self.external_name.is_some() || (self.is_headless && self.ports.is_empty());
        self.port(wanted).is_some() || (is_name_only && matches!(wanted, Port::Number(_)))
    }

    pub fn port(&self, wanted: &Port) -> Option<&NamedPort> {
        self.ports.iter().find(|port| match wanted {
            Port::Number(number) => port.number == *number,
            Port::Name(name) => port.name == *name,
        })
    }
}

impl Slice {
    pub(super) fn decode(service: Key, json: &str) -> Result<Self, String> {
        let slice: WireSlice = parse("", json)?;
        let endpoints = slice.addressed()?;
        let addresses = |is_ready: bool| {
            endpoints
                .iter()
                .filter(|(_, endpoint)| endpoint.is_ready() == is_ready)
                .map(|(address, _)| *address)
                .collect()
        };
        let (ready, unready) = (addresses(true), addresses(false));
        let manager = slice.metadata.labels.and_then(|labels| labels.managed_by);
        Ok(Self {
            service,
            ports: tcp_ports(slice.ports),
            ready,
            unready,
            is_managed: manager.as_deref() == Some("endpointslice-controller.k8s.io"),
            is_wakegates: manager.as_deref() == Some(SLICE_MANAGER),
            created: slice.metadata.creation_timestamp.map_or(i64::MAX, jiff::Timestamp::as_second),
        })
    }
}

impl Replicas {
    pub(super) fn decode(json: &str) -> Result<Self, String> {
        let mut slice: WireSlice = parse("", json)?;
        let ports: Arc<[_]> = tcp_ports(slice.ports.take()).into_iter().map(|port| (port.name, port.number)).collect();
        let endpoints = slice.addressed()?.into_iter().map(|(address, endpoint)| {
            let conditions = endpoint.conditions.unwrap_or_default();
            Endpoint {
                address,
                ready: endpoint.is_ready(),
                terminating: conditions.terminating.unwrap_or(false),
                pod: endpoint.target_ref.as_ref().and_then(|target| target.name.clone()),
                ports: Arc::clone(&ports),
            }
        });
        Ok(Self(endpoints.collect()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WirePort {
    name: Option<Box<str>>,
    port: Option<u16>,
    target_port: Option<IntOrString>,
    protocol: Option<String>,
    app_protocol: Option<String>,
    node_port: Option<u16>,
}

impl WirePort {
    fn is_tcp(&self) -> bool {
        matches!(self.protocol.as_deref(), None | Some("TCP"))
    }

    /// As in Istio, `appProtocol` decides, and without it the name does: `PROTOCOL` or `PROTOCOL-SUFFIX`.
    fn carriage(&self) -> Carriage {
        let named = self.app_protocol.as_deref().or(self.name.as_deref()).unwrap_or_default().to_ascii_lowercase();
        let named = named.strip_prefix("kubernetes.io/").unwrap_or(&named);
        match named.split('-').next() {
            _ if named.starts_with("grpc-web") => Carriage::Http,
            Some("http" | "ws") => Carriage::Http,
            Some("http2" | "h2c" | "grpc") => Carriage::Http2,
            _ => Carriage::Tcp,
        }
    }
}

fn tcp_ports(ports: Option<Vec<WirePort>>) -> Box<[NamedPort]> {
    let tcp = ports.into_iter().flatten().filter(WirePort::is_tcp);
    tcp.filter_map(|port| {
        let (carriage, node_port) = (port.carriage(), port.node_port);
        let protocol = match port.app_protocol.as_deref().map(str::to_ascii_lowercase).as_deref() {
            Some("kubernetes.io/h2c") => AppProtocol::H2c,
            Some("https" | "kubernetes.io/wss") => AppProtocol::Https,
            _ => AppProtocol::Http,
        };
        let (target, target_name) = match port.target_port {
            Some(IntOrString::Int(number @ 1..)) => (u16::try_from(number).ok(), None),
            Some(IntOrString::String(name)) if !name.is_empty() => (None, Some(name.into())),
            _ => (None, None),
        };
        Some(NamedPort {
            name: port.name.unwrap_or_default(),
            number: port.port?,
            target,
            target_name,
            protocol,
            app_protocol: port.app_protocol.map(Into::into),
            carriage,
            node_port,
        })
    })
    .collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSlice {
    #[serde(default)]
    metadata: WireMetadata,
    address_type: Option<String>,
    endpoints: Option<Vec<WireEndpoint>>,
    ports: Option<Vec<WirePort>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireEndpoint {
    addresses: Option<Vec<String>>,
    conditions: Option<Conditions>,
    target_ref: Option<TargetRef>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    creation_timestamp: Option<jiff::Timestamp>,
    labels: Option<WireLabels>,
}

#[derive(Deserialize)]
struct WireLabels {
    #[serde(rename = "endpointslice.kubernetes.io/managed-by")]
    managed_by: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Deserialize)]
struct TargetRef {
    name: Option<Box<str>>,
}

impl WireSlice {
    /// As for kube-proxy, only an endpoint's first address counts, and FQDN slices do not.
    fn addressed(&self) -> Result<Vec<(IpAddr, &WireEndpoint)>, String> {
        if self.address_type.as_deref() == Some("FQDN") {
            return Ok(Vec::new());
        }
        let endpoints = self.endpoints.iter().flatten().enumerate();
        let firsts =
            endpoints.filter_map(|(index, endpoint)| Some((index, endpoint.addresses.as_ref()?.first()?, endpoint)));
        firsts
            .map(|(index, text, endpoint)| match text.parse() {
                Ok(address) => Ok((address, endpoint)),
                Err(_) => Err(format!("endpoints[{index}].addresses[0]: expected an IP address, found {text:?}")),
            })
            .collect()
    }
}

impl WireEndpoint {
    fn is_ready(&self) -> bool {
        self.conditions.and_then(|conditions| conditions.ready).unwrap_or(true)
    }
}
