//! RemoteServices.

use std::net::Ipv6Addr;

use super::json::parse;
use super::key::Key;
use crate::api::remote_service as api;
use crate::api::values::is_label;
use crate::net::tls::BackendTls;
use crate::upstream::{ServiceAddress, short_digest};

pub struct RemoteService {
    pub created: i64,
    /// It is the same in every process for the same spec, so a replica can say which one it has checked.
    pub revision: u64,
    pub spec: Result<RemoteSpec, String>,
}

#[derive(Debug)]
pub struct RemoteSpec {
    pub address: ServiceAddress,
    pub secret: Key,
    pub server_name: Option<String>,
    /// The Service's key in the other cluster.
    pub service: Key,
}

impl RemoteService {
    pub fn decode(key: &Key, created: i64, json: &str) -> Self {
        let spec = parse("spec", json).and_then(|spec| RemoteSpec::new(key, spec));
        let revision = spec.as_ref().map_or(0, |RemoteSpec { address, secret, server_name, service }| {
            let name = server_name.as_deref().unwrap_or_default();
            short_digest(&format!("{} {} {secret} {name} {service}", address.host, address.port))
        });
        Self { created, revision, spec }
    }
}

impl RemoteSpec {
    fn new(key: &Key, api::Spec { peer, service }: api::Spec) -> Result<Self, String> {
        if !is_label(key.name()) || key.name().starts_with(|first: char| first.is_ascii_digit()) {
            let rule = "up to 63 lower-case letters, digits and '-', beginning with a letter";
            return Err(format!("metadata.name: it is also the local Service's name, so it must have {rule}"));
        }
        for (field, text) in [("namespace", &service.namespace), ("name", &service.name)] {
            if !is_label(text) {
                return Err(format!(
                    "spec.service.{field}: expected lower-case letters, digits and '-', found {text:?}"
                ));
            }
        }
        let address = address(&peer.address).ok_or_else(|| {
            format!("spec.peer.address: expected HOST:PORT, such as west.example.com:15443, found {:?}", peer.address)
        })?;
        let (field, name) =
            peer.server_name.as_deref().map_or(("address", &*address.host), |name| ("serverName", name));
        BackendTls::new(None, Some(name), None).map_err(|error| format!("spec.peer.{field}: {error}"))?;
        Ok(Self {
            address,
            secret: key.sibling(&peer.secret_name),
            server_name: peer.server_name,
            service: Key::new(&service.namespace, &service.name),
        })
    }
}

fn address(text: &str) -> Option<ServiceAddress> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|inner| inner.parse::<Ipv6Addr>().is_ok())?,
        None if host.is_empty() || host.contains(':') => return None,
        None => host,
    };
    Some(ServiceAddress { host: host.to_ascii_lowercase().into(), port: port.parse().ok().filter(|port| *port > 0)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for (text, host) in [("West.Test:1", "west.test"), ("10.0.0.1:1", "10.0.0.1"), ("[fd00::1]:1", "fd00::1")] {
            assert_eq!(address(text), Some(ServiceAddress { host: host.into(), port: 1 }));
        }
        for text in ["west.test", ":1", "west.test:0", "west.test:65536", "fd00::1:1", "[west]:1", "https://west:1"] {
            assert_eq!(address(text), None, "{text}");
        }
    }
}
