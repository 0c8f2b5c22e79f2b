//! Who a request is from, and what trusted proxies in front say about that.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;

use super::headers::{X_FORWARDED_FOR, X_FORWARDED_PROTO, members};

/// Where a request comes from. It is worked out once, before the forwarding headers are rewritten.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) client: IpAddr,
    /// The connection is from a trusted proxy.
    pub(super) is_trusted: bool,
    /// A trusted proxy has ended TLS for this request.
    pub(super) was_https: bool,
}

impl Origin {
    pub(super) fn of(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> Self {
        let is_trusted = is_trusted(peer, trusted);
        let scheme = || members(headers, &X_FORWARDED_PROTO).next_back();
        let was_https = is_trusted && scheme().is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"https"));
        Self { client: client(peer, headers, trusted), is_trusted, was_https }
    }
}

fn is_trusted(address: IpAddr, trusted: &[IpNet]) -> bool {
    trusted.iter().any(|range| range.contains(&address))
}

/// The nearest address that is not a trusted proxy's. Only a trusted proxy is believed about who came before it.
fn client(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    if !is_trusted(peer, trusted) {
        return peer;
    }
    let mut client = peer;
    for hop in members(headers, &X_FORWARDED_FOR).rev() {
        let text = std::str::from_utf8(hop).unwrap_or_default();
        let address = text.parse().or_else(|_| text.parse::<SocketAddr>().map(|with_port| with_port.ip()));
        // What cannot be read must not pass for the proxy's own address, which a rule may allow.
        client = address.map_or(IpAddr::from([0, 0, 0, 0]), |address: IpAddr| address.to_canonical());
        if client.is_unspecified() || !is_trusted(client, trusted) {
            break;
        }
    }
    client
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn only_trusted_proxies_are_believed() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        for (peer, chain, expected) in [
            ("192.0.2.1", "198.51.100.7", "192.0.2.1"),
            ("10.0.0.1", "203.0.113.9, 198.51.100.7:4000, 10.0.0.2", "198.51.100.7"),
            ("10.0.0.1", "10.0.0.3,10.0.0.2", "10.0.0.3"),
            ("10.0.0.1", "10.0.0.3, unknown", "0.0.0.0"),
        ] {
            let headers = HeaderMap::from_iter([(X_FORWARDED_FOR, HeaderValue::from_static(chain))]);
            assert_eq!(client(peer.parse().unwrap(), &headers, &trusted).to_string(), expected);
        }
    }
}
