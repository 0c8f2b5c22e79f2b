//! Services and their EndpointSlices.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use super::{Port, parse};
use crate::source::key::Key;
use crate::upstream::AppProtocol;

#[derive(Hash)]
pub struct Service {
    ports: Box<[NamedPort]>,
    pub external_name: Option<Arc<str>>,
    pub prefers_ipv6: bool,
}

pub struct NamedPort {
    pub name: Box<str>,
    pub number: u16,
    pub protocol: AppProtocol,
}

impl std::hash::Hash for NamedPort {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.name, self.number, self.protocol as u8).hash(state);
    }
}

/// The ready addresses of one slice.
#[derive(Hash)]
pub struct Slice {
    pub service: Key,
    pub ports: Box<[NamedPort]>,
    pub ready: Box<[IpAddr]>,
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
    pub(super) fn decode(spec: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            r#type: Option<String>,
            external_name: Option<String>,
            ports: Option<Vec<WirePort>>,
            ip_families: Option<Vec<String>>,
        }
        let spec: Spec = parse("spec", spec)?;
        let external_name = match (spec.r#type.as_deref(), spec.external_name) {
            (Some("ExternalName"), Some(name)) if !name.is_empty() => Some(name.into()),
            (Some("ExternalName"), _) => return Err("spec.externalName: is required".into()),
            _ => None,
        };
        let prefers_ipv6 = spec.ip_families.iter().flatten().next().is_some_and(|family| family == "IPv6");
        Ok(Self { ports: tcp_ports(spec.ports), external_name, prefers_ipv6 })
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
        let ready = slice.addressed()?.into_iter().filter(|(_, endpoint)| endpoint.is_ready());
        let ready = ready.map(|(address, _)| address).collect();
        Ok(Self { service, ports: tcp_ports(slice.ports), ready })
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
    protocol: Option<String>,
    app_protocol: Option<String>,
}

fn tcp_ports(ports: Option<Vec<WirePort>>) -> Box<[NamedPort]> {
    let tcp = ports.into_iter().flatten().filter(|port| matches!(port.protocol.as_deref(), None | Some("TCP")));
    tcp.filter_map(|port| {
        let protocol = match port.app_protocol.map(|name| name.to_ascii_lowercase()).as_deref() {
            Some("kubernetes.io/h2c") => AppProtocol::H2c,
            Some("https" | "kubernetes.io/wss") => AppProtocol::Https,
            _ => AppProtocol::Http,
        };
        Some(NamedPort { name: port.name.unwrap_or_default(), number: port.port?, protocol })
    })
    .collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSlice {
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
