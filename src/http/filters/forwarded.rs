//! Readies a normalized head for the backend: what concerns only this hop goes, and the forwarding headers come.

use http::HeaderValue;
use http::header::{CONNECTION, EXPECT, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http_body::Body as _;
use hyper::upgrade::OnUpgrade;

use super::via;
use crate::http::exchange::{Exchange, Inbound};
use crate::http::headers::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO, X_REAL_IP, has_member, strip_hop_by_hop,
};
use crate::http::proxy::Session;
use crate::routing::Route;

pub fn prepare(Exchange { request, record, session, .. }: &mut Exchange, route: &Route) {
    // wakegate does not append to this header, so on a shared listener it would name the wrong last hop.
    if request.survey.has_hop_by_hop && session.port.is_none() {
        request.head.headers.remove(FORWARDED);
    }
    end_hop(request);
    // Without this, the map of a connection's first request would grow twice.
    request.head.headers.reserve(4);
    describe_client(request, session);
    via::append(request, route);
    // An HTTP/1.0 client need not name a host, but the backend gets HTTP/1.1.
    if request.host.is_empty()
        && let Some(name) = route.target.as_ref().and_then(|target| HeaderValue::from_str(target.name()).ok())
    {
        request.head.headers.insert(HOST, name);
    }
    if let Some(span) = &record.span {
        span.inject(&mut request.head.headers);
    }
}

fn end_hop(Inbound { head, survey, body, upgrade, .. }: &mut Inbound) {
    let headers = &mut head.headers;
    // An upgrade to h2c would open a tunnel in which no later request is routed or checked.
    let is_upgrade =
        survey.has_hop_by_hop && has_member(headers, &CONNECTION, b"upgrade") && !has_member(headers, &UPGRADE, b"h2c");
    let asked = is_upgrade.then(|| headers.get(UPGRADE).cloned().zip(head.extensions.remove::<OnUpgrade>())).flatten();
    let takes_trailers = survey.has_hop_by_hop && has_member(headers, &TE, b"trailers");
    strip_hop_by_hop(headers, survey);
    if survey.has_hop_by_hop {
        // The client gets its 100 from us when the body is first read, which is once a backend has the request.
        headers.remove(EXPECT);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some((protocol, client)) = asked {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
        *upgrade = Some(client);
    }
    // Unless it is told, hyper takes a GET of unknown length to have no body.
    if body.size_hint().exact().is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// Whatever forwarding headers are still there may be believed, as the others went when the head was normalized.
fn describe_client(Inbound { head, survey, host, origin, .. }: &mut Inbound, session: &Session) {
    let headers = &mut head.headers;
    let chain = survey.has_forwarded_for.then(|| {
        let hops = headers.get_all(X_FORWARDED_FOR).iter().chain([&session.address]);
        HeaderValue::try_from(hops.map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b", "[..])).ok()
    });
    headers.insert(X_FORWARDED_FOR, chain.flatten().unwrap_or_else(|| session.address.clone()));
    if !survey.has_forwarded_proto {
        let scheme = if session.client.tls.is_some() { "https" } else { "http" };
        headers.insert(X_FORWARDED_PROTO, HeaderValue::from_static(scheme));
    }
    if !survey.has_forwarded_host && !host.is_empty() {
        headers.insert(X_FORWARDED_HOST, host.clone());
    }
    if !origin.is_trusted && session.is_edge() {
        headers.insert(X_REAL_IP, session.address.clone());
    } else if origin.is_trusted && !headers.contains_key(X_REAL_IP) {
        headers.extend(HeaderValue::try_from(origin.client.to_string()).map(|client| (X_REAL_IP, client)));
    }
}
