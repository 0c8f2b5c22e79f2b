//! What is checked, removed and added in a head on its way through.

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use super::error::Error;
use super::exchange::Exchange;
use crate::net::MAX_HEAD_FIELDS;

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) const COLD_START: HeaderName = HeaderName::from_static("x-keda-http-cold-start");
const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// What one pass over a head found, so that the usual request needs no look-up for what it lacks.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Survey {
    hosts: u32,
    cookies: u32,
    pub(super) bytes: usize,
    has_connection: bool,
    /// `Connection` may name other fields.
    names_fields: bool,
    has_transfer_encoding: bool,
    /// Any other field that stops here.
    has_hop_by_hop: bool,
    has_forwarded_for: bool,
    has_forwarded_host: bool,
    has_forwarded_proto: bool,
    pub(super) expects_continue: bool,
    pub(super) is_grpc: bool,
}

impl Survey {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut survey = Self::default();
        for (name, value) in headers {
            let name = name.as_str();
            survey.bytes += name.len() + value.len();
            match name {
                "host" => survey.hosts += 1,
                "cookie" => survey.cookies += 1,
                "connection" => {
                    survey.has_connection = true;
                    survey.names_fields |= value != "keep-alive" && value != "close";
                }
                "transfer-encoding" => survey.has_transfer_encoding = true,
                "x-forwarded-for" => survey.has_forwarded_for = true,
                "x-forwarded-host" => survey.has_forwarded_host = true,
                "x-forwarded-proto" => survey.has_forwarded_proto = true,
                "content-type" => survey.is_grpc = value.as_bytes().starts_with(b"application/grpc"),
                "expect" => (survey.expects_continue, survey.has_hop_by_hop) = (true, true),
                "te"
                | "upgrade"
                | "forwarded"
                | "keep-alive"
                | "proxy-connection"
                | "proxy-authorization"
                | "proxy-authenticate" => {
                    survey.has_hop_by_hop = true;
                }
                _ => {}
            }
        }
        survey
    }
}

/// The items of a comma-separated field, over all its lines.
pub(super) fn members<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'h [u8]> + use<'h> {
    let items = headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn has_member(headers: &HeaderMap, name: &HeaderName, member: &[u8]) -> bool {
    members(headers, name).any(|item| item.eq_ignore_ascii_case(member))
}

fn is_only_chunked(headers: &HeaderMap) -> bool {
    let mut codings = members(headers, &TRANSFER_ENCODING);
    codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

/// Refuses what two servers could read differently, and leaves the head in HTTP/1.1's form whatever it
/// came as: an origin-form target, one `Host` and one `Cookie`. Gives that `Host`.
pub(super) fn normalize(exchange: &mut Exchange) -> Result<HeaderValue, Error> {
    let (head, survey) = (&mut exchange.head, &exchange.survey);
    let declared_length = exchange.session.client.take_declared_length();
    if head.method == Method::CONNECT {
        return Err(Error::Connect);
    } else if survey.hosts > 1 {
        return Err(Error::BadRequest("more than one Host"));
    } else if survey.has_transfer_encoding && declared_length {
        return Err(Error::BadRequest("both Transfer-Encoding and Content-Length"));
    } else if survey.has_transfer_encoding && !is_only_chunked(&head.headers) {
        return Err(Error::BadRequest("a Transfer-Encoding other than chunked"));
    }
    if survey.cookies > 1 && head.version == Version::HTTP_2 {
        let crumbs: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined =
            HeaderValue::try_from(crumbs.join(&b"; "[..])).map_err(|_| Error::BadRequest("an invalid Cookie"))?;
        head.headers.insert(COOKIE, joined);
    }
    // hyper counts only HTTP/1's fields.
    if head.headers.len() > MAX_HEAD_FIELDS {
        return Err(Error::TooManyFields);
    }
    let Some(authority) = head.uri.authority() else {
        return match head.headers.get(HOST) {
            Some(host) => Ok(host.clone()),
            None if head.version == Version::HTTP_10 => Ok(HeaderValue::from_static("")),
            None => Err(Error::BadRequest("no Host")),
        };
    };
    let host = HeaderValue::try_from(authority.as_str()).map_err(|_| Error::BadRequest("an invalid host"))?;
    // `Host` and three forwarding fields are to come, and an HTTP/2 request's map has no room for any.
    head.headers.reserve(4);
    let replaced = head.headers.insert(HOST, host.clone());
    if head.version == Version::HTTP_2
        && replaced.is_some_and(|other| !other.as_bytes().eq_ignore_ascii_case(host.as_bytes()))
    {
        return Err(Error::BadRequest("a Host that differs from the authority"));
    }
    head.uri = match head.uri.path_and_query() {
        Some(target) if target.as_str().starts_with(['/', '*']) => Uri::from(target.clone()),
        // `http://host?query` has an empty path.
        Some(target) => target.to_string().parse().map_err(|_| Error::BadRequest("an invalid target"))?,
        None => return Err(Error::BadRequest("an invalid target")),
    };
    Ok(host)
}

/// Removes the fields that concern one connection only, and those that `Connection` names.
fn strip_hop_by_hop(headers: &mut HeaderMap, survey: &Survey) {
    if survey.names_fields {
        let is_field =
            |option: &&[u8]| !option.eq_ignore_ascii_case(b"keep-alive") && !option.eq_ignore_ascii_case(b"close");
        let named: Vec<_> = members(headers, &CONNECTION)
            .filter(is_field)
            .filter_map(|name| HeaderName::from_bytes(name).ok())
            .collect();
        headers.remove(CONNECTION);
        // The sender must not be able to change how the message is routed or framed.
        for name in named
            .iter()
            .filter(|name| ![HOST, CONTENT_LENGTH].contains(name) && !name.as_str().starts_with("x-forwarded-"))
        {
            headers.remove(name);
        }
    } else if survey.has_connection {
        headers.remove(CONNECTION);
    }
    if survey.has_transfer_encoding {
        headers.remove(TRANSFER_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }
    if survey.has_hop_by_hop {
        for name in [TE, UPGRADE, KEEP_ALIVE, PROXY_CONNECTION, PROXY_AUTHORIZATION, PROXY_AUTHENTICATE] {
            headers.remove(name);
        }
    }
}

/// Readies a normalized head for a backend. `stand_in_host` is for a request that named no host.
pub(super) fn prepare_request(exchange: &mut Exchange, host: HeaderValue, stand_in_host: &str) {
    let Exchange { head, survey, session, .. } = exchange;
    let headers = &mut head.headers;
    // An upgrade to h2c would open a tunnel that no later request is routed or checked in.
    let upgrade = (survey.has_hop_by_hop
        && has_member(headers, &CONNECTION, b"upgrade")
        && !has_member(headers, &UPGRADE, b"h2c"))
    .then(|| headers.get(UPGRADE).cloned().zip(head.extensions.remove::<OnUpgrade>()))
    .flatten();
    let takes_trailers = survey.has_hop_by_hop && has_member(headers, &TE, b"trailers");
    strip_hop_by_hop(headers, survey);
    if survey.has_hop_by_hop {
        headers.remove(FORWARDED);
        // Over HTTP/1 hyper sends the 100 itself, when the body is first read: once a backend has the request.
        headers.remove(EXPECT);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some((protocol, client)) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
        exchange.upgrade = Some(client);
    }
    // Unless told, hyper takes a GET of unknown length to have no body.
    if exchange.body.size_hint().exact().is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // A connection's first map would otherwise grow twice.
    headers.reserve(3);
    let forwarded_for = if survey.has_forwarded_for {
        let chain: Vec<_> =
            headers.get_all(X_FORWARDED_FOR).iter().chain([&session.address]).map(HeaderValue::as_bytes).collect();
        HeaderValue::try_from(chain.join(&b", "[..])).ok()
    } else {
        None
    };
    headers.insert(X_FORWARDED_FOR, forwarded_for.unwrap_or_else(|| session.address.clone()));
    if !survey.has_forwarded_proto {
        headers.insert(
            X_FORWARDED_PROTO,
            HeaderValue::from_static(if session.client.tls.is_some() { "https" } else { "http" }),
        );
    }
    if host.is_empty() {
        headers.insert(HOST, HeaderValue::try_from(stand_in_host).unwrap_or(host));
    } else if !survey.has_forwarded_host {
        headers.insert(X_FORWARDED_HOST, host);
    }
    if let Some(span) = &exchange.span {
        span.inject(headers);
    }
}

/// Readies a backend's head for a client that spoke `version`.
pub(super) fn prepare_response(status: StatusCode, headers: &mut HeaderMap, version: Version) -> Result<(), Error> {
    let survey = Survey::of(headers);
    if survey.has_transfer_encoding && !is_only_chunked(headers) {
        return Err(Error::BadResponse("a Transfer-Encoding other than chunked".into()));
    }
    let upgrade = (status == StatusCode::SWITCHING_PROTOCOLS).then(|| headers.get(UPGRADE).cloned()).flatten();
    strip_hop_by_hop(headers, &survey);
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
    // Over HTTP/1.1 hyper sends only the trailers that were announced, and gRPC servers announce none.
    if survey.is_grpc && version == Version::HTTP_11 && !headers.contains_key(TRAILER) {
        headers.insert(TRAILER, HeaderValue::from_static("grpc-status, grpc-message, grpc-status-details-bin"));
    }
    Ok(())
}
