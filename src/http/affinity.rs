//! Keeps a browser on one pod with a cookie.
//!
//! The cookie's value is a few tokens with dots between them. Each stands for one pod of one app, so apps that share
//! a host can share the cookie's name too.

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};

use crate::http::exchange::Exchange;
use crate::routing::Route;
use crate::upstream::{Backend, Lease, PodToken};

const MOST_TOKENS: usize = 8;

fn cookie_name(route: &Route) -> Option<&str> {
    route.policy.as_ref()?.affinity_cookie.as_deref()
}

fn tokens<'h>(headers: &'h HeaderMap, name: &'h str) -> impl Iterator<Item = PodToken> {
    let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let values = cookies.filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    let words = values.flat_map(|value| value.split(|byte| *byte == b'.')).take(MOST_TOKENS);
    words.filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
}

/// The ready pod that the request's cookie names.
pub(super) fn wanted_pod(headers: &HeaderMap, route: &Route, backend: &Backend) -> Option<PodToken> {
    tokens(headers, cookie_name(route)?).find(|token| backend.has_pod(*token))
}

/// The cookie to set if the pod of this lease answers, unless the request has it already.
pub(super) fn new_cookie(exchange: &Exchange, route: &Route, backend: &Backend, lease: &Lease) -> Option<HeaderValue> {
    let (name, headers) = (cookie_name(route)?, &exchange.request.head.headers);
    let token = backend.token_of(lease).filter(|token| wanted_pod(headers, route, backend) != Some(*token))?;
    let of_other_apps = tokens(headers, name).filter(|other| !backend.has_pod(*other)).take(MOST_TOKENS - 1);
    let value: Vec<_> = [token].into_iter().chain(of_other_apps).map(|token| token.to_string()).collect();
    let is_https = exchange.session.client.tls.is_some() || exchange.request.origin.was_https;
    let secure = if is_https || name.starts_with("__") { "; Secure" } else { "" };
    let cookie = format!("{name}={}; Path=/; HttpOnly; SameSite=Lax{secure}", value.join("."));
    HeaderValue::try_from(cookie).ok()
}
