//! Joins access rules that come from several places, so that a client has to meet all of them.

use std::sync::Arc;

use ipnet::IpNet;

use crate::net::tls::HostTls;
use crate::routing::Access;

/// Adds the conditions of `more` to `access`. A server certificate is no condition, and is not carried over.
///
/// Returns false if the two verify clients differently. No handshake can do both, so that closes the route.
pub fn tighten(access: &mut Access, more: &Access) -> bool {
    access.closed |= more.closed;
    access.redirect_to_https |= more.redirect_to_https;
    access.trusts_ssl_client_headers |= more.trusts_ssl_client_headers;
    access.deny = [&*access.deny, &*more.deny].concat().into();
    access.allow = match (access.allow.take(), &more.allow) {
        (Some(one), Some(other)) => Some(intersection(&one, other)),
        (one, other) => one.or_else(|| other.clone()),
    };
    let Some(more) = &more.tls else { return true };
    let mut tls = access.tls.as_deref().cloned().unwrap_or_default();
    let agree = tls.client_auth.is_none() || more.client_auth.is_none() || tls.client_auth == more.client_auth;
    tls.client_auth = tls.client_auth.or_else(|| more.client_auth.clone());
    tls.min_version = tls.min_version.max(more.min_version);
    access.tls = (tls != HostTls::default()).then(|| Arc::new(tls));
    access.closed |= !agree;
    agree
}

/// Two networks either are disjoint, or one contains the other.
fn intersection(one: &[IpNet], other: &[IpNet]) -> Box<[IpNet]> {
    let is_within = |network: &IpNet, list: &[IpNet]| list.iter().any(|wider| wider.contains(network));
    let of_one = one.iter().filter(|network| is_within(network, other));
    let of_other = other.iter().filter(|network| is_within(network, one));
    IpNet::aggregate(&of_one.chain(of_other).copied().collect()).into()
}
