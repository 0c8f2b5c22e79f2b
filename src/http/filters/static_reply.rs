//! Replies that a route gives in place of its app, and the reply to a request that has no route.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Response};
use percent_encoding::percent_decode_str;

use super::matching::Matched;
use crate::http::Phase;
use crate::http::body::Body;
use crate::http::cause::Cause;
use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::http::headers::{Survey, strip_hop_by_hop};
use crate::http::reply::stand_in;
use crate::routing::{ReplyBody, StaticReply};

const PROBES: [&str; 3] = ["kube-probe/", "GoogleHC/", "ELB-HealthChecker/"];

/// The reply of a static route that answers even while the app is awake.
pub fn always(matched: &Matched) -> Option<&StaticReply> {
    let static_route = &matched.route.static_routes[matched.static_route?];
    static_route.always.then_some(&static_route.reply)
}

/// A route's static reply, placeholder or `dontWake` response.
pub fn configured(exchange: &mut Exchange, reply: &StaticReply, cause: Cause) -> Result<Response<Body>, Error> {
    let (body, content_type) = match &reply.body {
        ReplyBody::Inline(body) => (body.clone(), None),
        ReplyBody::ConfigMap { files, key } => {
            let files = files.as_ref().ok_or(Error::Misconfigured("the response's ConfigMap is missing"))?;
            let path = percent_decode_str(exchange.request.head.uri.path()).decode_utf8_lossy();
            let from_path = Some(path.strip_prefix('/').unwrap_or(&path)).filter(|name| !name.is_empty());
            let name = key.as_deref().or(from_path).unwrap_or("index.html");
            match files.get(name) {
                Some(body) => (body.clone(), mime_guess::from_path(name).first_raw()),
                None if key.is_some() => return Err(Error::Misconfigured("the response's ConfigMap lacks its key")),
                None => (Bytes::new(), None),
            }
        }
    };
    let content_type = content_type.or_else(|| sniff(&body));
    let mut response = Response::new(body);
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers.clone();
    let headers = response.headers_mut();
    // The framing and the connection are not the route's to set.
    headers.remove(CONTENT_LENGTH);
    strip_hop_by_hop(headers, &Survey::of(headers));
    if let Some(content_type) = content_type.filter(|_| !headers.contains_key(CONTENT_TYPE)) {
        let charset = if content_type.starts_with("text/") { "; charset=utf-8" } else { "" };
        headers.extend(HeaderValue::try_from([content_type, charset].concat()).map(|value| (CONTENT_TYPE, value)));
    }
    Ok(stand_in(exchange, response, cause))
}

/// Go's server guesses a missing type, and routes written for the add-on rely on that for HTML.
fn sniff(body: &[u8]) -> Option<&'static str> {
    match body.trim_ascii_start() {
        [] => None,
        [b'<', next, ..] if next.is_ascii_alphabetic() || *next == b'!' => Some("text/html"),
        text => Some(if std::str::from_utf8(text).is_ok() { "text/plain" } else { "application/octet-stream" }),
    }
}

/// Older charts and cloud load balancers probe the proxy's port, under a host that no route has.
pub fn unmatched(exchange: &mut Exchange) -> Result<Response<Body>, Error> {
    let agent = exchange.request.head.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
    let is_probe = agent.is_some_and(|agent| PROBES.iter().any(|probe| agent.contains(probe)));
    match ((exchange.session.options().phase)(), is_probe) {
        (Phase::Ready, true) => Ok(stand_in(exchange, Response::new(Bytes::from_static(b"ok\n")), Cause::Probe)),
        (Phase::Starting, _) | (Phase::Stopping, true) => Err(Error::NotServing),
        (_, false) => Err(Error::NoRoute),
    }
}
