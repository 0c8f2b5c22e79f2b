//! What tells one cached reply from another.
//!
//! Keys are SHA-256 digests: their size is fixed, they keep no cookie in memory, and no client can make two collide.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::directives::members;
use crate::http::headers::IDENTITY;
use crate::net::digest::{Digest, Hasher, digest};

pub(super) type Key = Digest;

/// Headers that frameworks take for the request's real address or method without naming them in `Vary`.
/// So does every `X-Forwarded-*` and `X-Original-*`.
const STEERING: [&str; 11] = [
    "front-end-https",
    "x-envoy-original-path",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-rewrite-url",
    "x-scheme",
    "x-script-name",
    "x-url-scheme",
];

/// These differ for every client, so they count only when `Vary` names them.
const CLIENT_ADDRESS: [&str; 2] = ["x-forwarded-for", "x-original-forwarded-for"];

pub(super) fn url(site: &Key, target: &str) -> Key {
    digest([site, target.as_bytes()])
}

/// What every reply is taken to vary by, whatever it says: the listener, the host as it was
/// written, the client's certificate, and each header that could steer the backend.
pub(super) fn origin(tls: bool, headers: &HeaderMap) -> Key {
    let mut steering: Vec<_> = headers.iter().filter(|(name, _)| steers(name)).collect();
    steering.sort_by_key(|(name, _)| name.as_str());
    let mut hasher = Hasher::new();
    hasher.add([u8::from(tls)]);
    hasher.add(headers.get(header::HOST).map_or(&[][..], HeaderValue::as_bytes));
    for (name, value) in steering {
        hasher.add(name);
        hasher.add(value);
    }
    hasher.finish()
}

fn steers(name: &HeaderName) -> bool {
    let text = name.as_str();
    // Servers with CGI's naming read `X_Forwarded_Host` as the real thing.
    let folded = text.contains(['_', '.']).then(|| text.replace(['_', '.'], "-"));
    let text = folded.as_deref().unwrap_or(text);
    let in_family = text.starts_with("x-forwarded-") || text.starts_with("x-original-");
    (in_family && !CLIENT_ADDRESS.contains(&text)) || STEERING.contains(&text) || name == IDENTITY
}

/// The names in a reply's `Vary`, or `None` if no other request can match.
pub(super) fn vary(headers: &HeaderMap) -> Option<Box<[HeaderName]>> {
    members(headers, &header::VARY).map(|name| HeaderName::from_bytes(name).ok().filter(|name| name != "*")).collect()
}

/// Selects among the replies stored for one URL.
pub(super) fn variant(origin: &Key, vary: &[HeaderName], headers: &HeaderMap, client: IpAddr) -> Key {
    if vary.is_empty() {
        return *origin;
    }
    let mut hasher = Hasher::new();
    hasher.add(origin);
    for name in vary {
        hasher.add(name);
        let mut value = Vec::new();
        if [header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE].contains(name) {
            // Spacing and case mean nothing in these, and clients differ in both.
            value.extend(
                members(headers, name).flat_map(|member| member.iter().chain(b",")).map(u8::to_ascii_lowercase),
            );
        } else {
            value.extend(headers.get_all(name).iter().flat_map(|line| line.as_bytes().iter().chain(b", ")));
        }
        hasher.add([u8::from(headers.contains_key(name))]);
        hasher.add(value);
        if name == "x-forwarded-for" {
            // The backend sees the client's address added to it.
            hasher.add(client.to_string());
        }
    }
    hasher.finish()
}
