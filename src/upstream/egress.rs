//! Which addresses a route may be sent to.
//!
//! A tenant can point a Service anywhere, with an ExternalName or with an EndpointSlice of its own. Without these
//! checks, it could reach whatever the interceptor can reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::RwLock;

/// The metadata services of clouds that do not put theirs on a link-local address: AWS over IPv6, and Alibaba.
const METADATA_SERVICES: [IpAddr; 2] =
    [IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)), IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200))];

/// The addresses of Services and pods that have access rules, each with the namespace that it belongs to.
pub type Guarded = HashMap<IpAddr, Arc<str>>;

/// The text is shown to clients, so it names no address and no namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the Service leads to {}", self.place())]
pub enum Prohibited {
    Local,
    OwnPort,
    Guarded,
}

impl Prohibited {
    pub(super) fn place(self) -> &'static str {
        match self {
            Self::Local => "a loopback or link-local address",
            Self::OwnPort => "one of wakegate's own ports",
            Self::Guarded => "an address that another namespace guards",
        }
    }
}

#[derive(Debug, Default)]
pub struct Egress {
    /// Routes come from files, whose author is trusted with the machine.
    is_from_files: bool,
    own_ports: RwLock<HashMap<u16, IpAddr>>,
    pub guarded: ArcSwap<Guarded>,
}

impl Egress {
    pub fn new(is_from_files: bool) -> Self {
        Self { is_from_files, ..Self::default() }
    }

    pub fn is_from_files(&self) -> bool {
        self.is_from_files
    }

    /// Keeps every route away from a listener of this process.
    pub fn protect(&self, listener: SocketAddr) {
        self.own_ports.write().insert(listener.port(), listener.ip());
    }

    pub fn release(&self, listener: SocketAddr) {
        self.own_ports.write().remove(&listener.port());
    }

    /// The checks that hold for every backend.
    pub fn check(&self, address: SocketAddr) -> Result<(), Prohibited> {
        let ip = address.ip().to_canonical();
        // Linux takes the unspecified address to mean this machine.
        let is_loopback = ip.is_loopback() || ip.is_unspecified();
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if (is_loopback && !self.is_from_files) || is_link_local || METADATA_SERVICES.contains(&ip) {
            return Err(Prohibited::Local);
        }
        // A listener on all interfaces has every address that a socket can be bound to.
        let leads_to = |own: &IpAddr| {
            *own == ip || ip.is_unspecified() || (own.is_unspecified() && UdpSocket::bind((ip, 0)).is_ok())
        };
        if self.own_ports.read().get(&address.port()).is_some_and(leads_to) { Err(Prohibited::OwnPort) } else { Ok(()) }
    }

    /// The check for an address that a tenant in `namespace` has chosen, as opposed to one of its own pods.
    pub fn check_guard(&self, namespace: &str, ip: IpAddr) -> Result<(), Prohibited> {
        match self.guarded.load().get(&ip.to_canonical()) {
            Some(owner) if **owner != *namespace => Err(Prohibited::Guarded),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_addresses_are_refused_in_every_spelling() {
        let check =
            |is_from_files, ip: &str| Egress::new(is_from_files).check((ip.parse::<IpAddr>().unwrap(), 80).into());
        for ip in ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"] {
            assert_eq!((check(false, ip), check(true, ip)), (Err(Prohibited::Local), Ok(())), "{ip}");
        }
        for ip in ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "fd00:ec2::254", "100.100.100.200"] {
            assert_eq!((check(false, ip), check(true, ip)), (Err(Prohibited::Local), Err(Prohibited::Local)), "{ip}");
        }
        assert_eq!(check(false, "10.244.0.7"), Ok(()));
    }
}
