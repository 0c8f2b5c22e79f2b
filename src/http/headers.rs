//! The names of headers, and ways to read and clean a head that requests and responses share.

use http::header::{
    CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName};

/// Tells the backend whose certificate was verified.
pub(super) const IDENTITY: HeaderName = HeaderName::from_static("x-wakegate-client-identity");
pub(super) const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub(super) const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) const COLD_START: HeaderName = HeaderName::from_static("x-keda-http-cold-start");
const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// What one pass over a head found, so that the usual request needs no look-up for what it lacks.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Survey {
    pub(super) hosts: u32,
    pub(super) cookies: u32,
    pub(super) bytes: usize,
    has_connection: bool,
    /// `Connection` may name other fields.
    names_fields: bool,
    pub(super) has_transfer_encoding: bool,
    /// There is some other field that stops here.
    pub(super) has_hop_by_hop: bool,
    pub(super) has_forwarded_for: bool,
    pub(super) has_forwarded_host: bool,
    pub(super) has_forwarded_proto: bool,
    pub(super) has_via: bool,
    /// The client logs in with NTLM or Negotiate, which authenticate the connection and not the request.
    pub(super) has_connection_login: bool,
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
                "via" => survey.has_via = true,
                "authorization" => {
                    let scheme = value.as_bytes().split(u8::is_ascii_whitespace).next().unwrap_or_default();
                    survey.has_connection_login |=
                        scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate");
                }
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

pub(super) fn has_member(headers: &HeaderMap, name: &HeaderName, member: &[u8]) -> bool {
    members(headers, name).any(|item| item.eq_ignore_ascii_case(member))
}

pub(super) fn is_only_chunked(headers: &HeaderMap) -> bool {
    let mut codings = members(headers, &TRANSFER_ENCODING);
    codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

/// Removes the fields that concern one connection only, and those that `Connection` names.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, survey: &Survey) {
    if survey.names_fields {
        let is_field =
            |option: &&[u8]| !option.eq_ignore_ascii_case(b"keep-alive") && !option.eq_ignore_ascii_case(b"close");
        let named: Vec<_> = members(headers, &CONNECTION)
            .filter(is_field)
            .filter_map(|name| HeaderName::from_bytes(name).ok())
            .collect();
        headers.remove(CONNECTION);
        // The sender must not be able to change how the message is routed or framed, or hide who sent it.
        for name in named.iter().filter(|name| {
            ![HOST, CONTENT_LENGTH, IDENTITY, X_REAL_IP].contains(name) && !name.as_str().starts_with("x-forwarded-")
        }) {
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

/// Removes a client's own claim to an identity. This is done on every route, as one backend may serve several.
pub(super) fn strip_identity(headers: &mut HeaderMap) {
    strip(headers, poses_as_identity);
}

/// The same, and also whatever a proxy in front would say about the client and its request.
pub(super) fn strip_forwarding(headers: &mut HeaderMap) {
    const PREFIXES: [&str; 3] = ["x-forwarded-", "x-original-", "ssl-client-"];
    const NAMES: [&str; 3] = ["forwarded", "x-real-ip", "x-rewrite-url"];
    strip(headers, |name| {
        poses_as_identity(name)
            || NAMES.iter().any(|ours| reads_as(name, ours))
            || PREFIXES.iter().any(|ours| name.get(..ours.len()).is_some_and(|start| reads_as(start, ours)))
    });
}

fn poses_as_identity(name: &str) -> bool {
    reads_as(name, "x-wakegate-client-identity")
}

/// Servers that follow CGI read `_` in a name as `-`, and some read any punctuation so.
fn reads_as(name: &str, ours: &str) -> bool {
    let same = |(given, ours): (u8, u8)| given == ours || (ours == b'-' && !given.is_ascii_alphanumeric());
    name.len() == ours.len() && name.bytes().zip(ours.bytes()).all(same)
}

fn strip(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<_> = headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn every_spelling_of_a_forged_header_is_removed() {
        let names = [
            "x-wakegate-client-identity",
            "X_Wakegate_Client_Identity",
            "x.wakegate-client~identity",
            "x_forwarded_host",
            "x-real.ip",
            "x-other",
        ];
        let mut headers = names.iter().map(|name| (name.parse().unwrap(), HeaderValue::from_static("x"))).collect();
        strip_identity(&mut headers);
        assert_eq!(headers.len(), 3);
        strip_forwarding(&mut headers);
        assert_eq!(headers.keys().collect::<Vec<_>>(), ["x-other"]);
    }
}
