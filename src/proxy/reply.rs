//! Replies that wakegate makes by itself.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::Phase;
use super::body::Body;
use super::error::Error;
use super::exchange::Exchange;
use crate::routing::{ReplyBody, StaticReply};

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const PROBES: [&str; 3] = ["kube-probe/", "GoogleHC/", "ELB-HealthChecker/"];

/// Signs a reply with its cause (RFC 9209), and puts it in the form that the caller can read.
pub(super) fn own(
    exchange: &mut Exchange,
    response: Response<Bytes>,
    kind: &str,
    cause: &'static str,
    details: &str,
) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    exchange.cause = cause;
    if let Ok(value) = HeaderValue::try_from(format!("wakegate; error={kind}; details={details:?}")) {
        head.headers.append(PROXY_STATUS, value);
    }
    if exchange.survey.is_grpc && !head.headers.contains_key(GRPC_STATUS) {
        head.headers.insert(GRPC_STATUS, grpc_status(head.status).into());
        head.headers.extend(HeaderValue::try_from(details).map(|details| (GRPC_MESSAGE, details)));
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        return Response::from_parts(head, Body::from(Bytes::new()).sent_as(StatusCode::OK));
    }
    if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        body.clear();
    } else if exchange.head.method == Method::HEAD {
        head.headers.insert(CONTENT_LENGTH, std::mem::take(&mut body).len().into());
    }
    Response::from_parts(head, body.into())
}

fn grpc_status(status: StatusCode) -> u16 {
    match status.as_u16() {
        400 | 500 => 13,
        401 => 16,
        403 => 7,
        404 | 405 => 12,
        504 => 4,
        // Even a placeholder of 200 is no answer to a call, and UNAVAILABLE says to try again.
        _ => 14,
    }
}

/// A reply that is no error: `cause` names what it is.
pub(super) fn stand_in(exchange: &mut Exchange, response: Response<Bytes>, cause: &'static str) -> Response<Body> {
    own(exchange, response, "proxy_internal_response", cause, cause)
}

/// A route's static reply, placeholder or `dontWake` response.
pub(super) fn configured(
    exchange: &mut Exchange,
    reply: &StaticReply,
    cause: &'static str,
) -> Result<Response<Body>, Error> {
    let (body, content_type) = match &reply.body {
        ReplyBody::Inline(body) => (body.clone(), None),
        ReplyBody::ConfigMap { files, key } => {
            let files = files.as_ref().ok_or(Error::Misconfigured("the response's ConfigMap is missing"))?;
            let path = percent_decode_str(exchange.head.uri.path()).decode_utf8_lossy();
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
    // Framing is not the route's to set.
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING, CONNECTION] {
        headers.remove(name);
    }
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
pub(super) fn unmatched(exchange: &mut Exchange) -> Result<Response<Body>, Error> {
    let agent = exchange.head.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
    let is_probe = agent.is_some_and(|agent| PROBES.iter().any(|probe| agent.contains(probe)));
    match ((exchange.session.options().phase)(), is_probe) {
        (Phase::Ready, true) => Ok(stand_in(exchange, Response::new(Bytes::from_static(b"ok\n")), "probe")),
        (Phase::Starting, _) | (Phase::Stopping, true) => Err(Error::NotServing),
        (_, false) => Err(Error::NoRoute),
    }
}
