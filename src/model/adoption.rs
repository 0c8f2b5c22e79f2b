//! Services that wakegate stands behind, and the record of the ports that the interceptors have for them.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::data::Files;
use super::key::Key;
use crate::net::digest::digest;

/// No pod has this label, so with it in its selector a Service has no endpoints but those that wakegate writes.
pub const PROXY_LABEL: &str = "wakegate.dev/proxy";
pub const WAKE_ONLY: &str = "wakegate.dev/wake-only";
/// The `endpointslice.kubernetes.io/managed-by` value of the slices that wakegate writes.
pub const SLICE_MANAGER: &str = "wakegate.dev";

const PRIVATE_SUFFIX: &str = "-wakegate";
const LONGEST_NAME: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Adoption {
    /// All of the Service's traffic passes through wakegate.
    Proxy,
    /// Its traffic passes through only while it has no ready pod.
    WakeOnly,
}

/// The name of the Service that selects an adopted Service's pods.
pub fn private_name(service: &str) -> String {
    let mut name = service.to_owned();
    if name.len() + PRIVATE_SUFFIX.len() > LONGEST_NAME {
        name.truncate(name.floor_char_boundary(LONGEST_NAME - PRIVATE_SUFFIX.len() - 8));
        for byte in &digest([service])[..4] {
            let _ = write!(name, "{byte:02x}");
        }
    }
    name + PRIVATE_SUFFIX
}

/// The Service port that one of the interceptors' ports stands for. It is written `namespace/name:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Assignment {
    pub service: Key,
    pub port: u16,
}

impl fmt::Display for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.service, self.port)
    }
}

impl FromStr for Assignment {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (service, port) = text.rsplit_once(':').ok_or(())?;
        let (namespace, name) = service.split_once('/').ok_or(())?;
        Ok(Self { service: Key::new(namespace, name), port: port.parse().map_err(drop)? })
    }
}

/// The entries of the port record that are in use. Any other entry is a port that rests.
pub fn assignments(record: &Files) -> impl Iterator<Item = (u16, Assignment)> {
    record.iter().filter_map(|(port, value)| Some((port.parse().ok()?, str::from_utf8(value).ok()?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_private_names_of_their_own() {
        assert_eq!(private_name("shop"), "shop-wakegate");
        let [one, other] = ["a", "b"].map(|last| private_name(&("x".repeat(62) + last)));
        assert!(one != other && one.len() == LONGEST_NAME, "{one} {other}");
    }

    #[test]
    fn a_resting_port_is_no_assignment() {
        let entries = [("20001", "shop/web:80"), ("20002", "free since 2026-01-01T10:00:00Z"), ("x", "a/b:1")];
        let record = entries.into_iter().map(|(port, value)| (port.to_owned(), value.into())).collect();
        let found: Vec<_> = assignments(&record).map(|(port, to)| (port, to.to_string())).collect();
        assert_eq!(found, [(20001, "shop/web:80".to_owned())]);
    }
}
