//! A route's RoutePolicies, merged and compiled. `wakeWith` is not here: it lives in the routes' counts.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use ipnet::IpNet;
use regex::bytes::Regex;

use super::{HeaderMatch, Hours, PathPattern, StaticReply};
use crate::net::tls::{BackendTls, HostTls};

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent settings")]
pub struct Policy {
    /// The RoutePolicies in force, oldest first. They are in the route's namespace. There are none if only an
    /// Ingress's annotations apply.
    pub names: Box<[Arc<str>]>,
    pub access: Option<Access>,
    pub backend_tls: Option<Arc<BackendTls>>,
    /// The app speaks only HTTP/2, whatever its Service says.
    pub backend_http2: bool,
    /// The app speaks TLS, whatever its Service says. Without `backend_tls`, the interceptor's own trust applies.
    pub backend_https: bool,
    pub limits: Option<PodLimits>,
    pub dont_wake: Box<[DontWake]>,
    /// No pod is used before the kubelet calls it ready.
    pub waits_for_kubelet: bool,
    pub waiting_page: Option<WaitingPage>,
    pub retry: Option<Retry>,
    pub cache: Option<CachePolicy>,
    /// How long a connection may carry no payload before it stops counting.
    pub idle_connections_after: Option<Duration>,
    /// The name of the cookie that keeps a browser on one pod.
    pub affinity_cookie: Option<Arc<str>>,
    /// The route's `timeouts` have some from a policy.
    pub sets_timeouts: bool,
    /// Only for display. It is the operator that acts on it.
    pub scale: Option<Box<Scale>>,
    pub awake: Box<[Hours]>,
    pub ask: Option<Box<Ask>>,
    /// The identities of the peers that may use the Service.
    pub export_to: Box<[Box<str>]>,
}

/// How pods are asked whether their app may sleep.
#[derive(Clone, Debug)]
pub struct Ask {
    pub path: PathAndQuery,
    /// `None` is the port that gets the route's requests.
    pub port: Option<u16>,
    pub every: Duration,
    /// The longest that the answers can keep an app without traffic awake.
    pub limit: Duration,
}

/// How an app is to be scaled. The defaults of the fields that are `None` depend on the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scale {
    pub min: u32,
    pub max: Option<u32>,
    pub idle_after: Duration,
    pub concurrency: Option<u32>,
    pub rate: Option<u32>,
}

impl Default for Scale {
    fn default() -> Self {
        Self { min: 0, max: None, idle_after: Duration::from_mins(5), concurrency: None, rate: None }
    }
}

impl Policy {
    /// Every path that some section treats differently.
    pub(super) fn paths(&self) -> impl Iterator<Item = &PathPattern> {
        let cached = self.cache.iter().flat_map(|cache| &cache.rules).map(|rule| &rule.path);
        self.dont_wake.iter().filter_map(|entry| entry.path.as_ref()).chain(cached)
    }
}

/// Who may use a route.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The access rules are invalid or lost to another policy, so nobody may.
    pub closed: bool,
    /// `None` allows every address.
    pub allow: Option<Box<[IpNet]>>,
    /// These are refused even if `allow` has them.
    pub deny: Box<[IpNet]>,
    pub redirect_to_https: bool,
    pub tls: Option<Arc<HostTls>>,
    /// The app was set up for ingress-nginx's client certificates, so it may believe `ssl-client-*` headers.
    pub trusts_ssl_client_headers: bool,
}

impl Access {
    pub fn allows(&self, client: IpAddr) -> bool {
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&client.to_canonical()));
        self.allow.as_deref().is_none_or(is_in) && !is_in(&self.deny)
    }

    /// Why a raw TCP connection from this address may not pass. It cannot prove who it is, so a rule that asks for a
    /// client certificate keeps it out.
    pub fn refusal_for_tcp(&self, client: IpAddr) -> Option<&'static str> {
        if self.closed {
            Some("the Service's access rules cannot be applied")
        } else if self.tls.as_ref().is_some_and(|tls| tls.client_auth.is_some()) {
            Some("a client certificate cannot be checked on a raw TCP port")
        } else {
            (!self.allows(client)).then_some("this address is not allowed")
        }
    }

    /// Whether it keeps some clients out, as opposed to only sending them to HTTPS.
    pub fn is_restrictive(&self) -> bool {
        let client_auth = self.tls.as_ref().and_then(|tls| tls.client_auth.as_ref());
        self.closed || self.allow.is_some() || !self.deny.is_empty() || client_auth.is_some()
    }

    /// Whether a plain request for `path` is sent to HTTPS. An ACME challenge is not, because the certificate that
    /// HTTPS needs is what it is about to obtain.
    pub fn redirects(&self, path: &str) -> bool {
        let is_token = |token: &str| token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        self.redirect_to_https && !path.strip_prefix("/.well-known/acme-challenge/").is_some_and(is_token)
    }

    /// Removes the headers with which a client could pose as the holder of another certificate.
    pub fn remove_forged_headers(&self, headers: &mut HeaderMap) {
        if self.trusts_ssl_client_headers {
            // Servers with CGI's naming read other punctuation as a dash.
            let is_forged = |name: &&HeaderName| name.as_str().replace(['_', '.'], "-").starts_with("ssl-client-");
            for name in headers.keys().filter(is_forged).cloned().collect::<Vec<_>>() {
                headers.remove(name);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PodLimits {
    pub per_pod: Option<u32>,
    pub max_queued: Option<u32>,
}

/// Requests that are never counted. An empty list or `None` sets no condition.
#[derive(Clone, Debug)]
pub struct DontWake {
    pub user_agent: Option<Regex>,
    pub methods: Box<[Method]>,
    pub path: Option<PathPattern>,
    pub headers: Box<[HeaderMatch]>,
    pub sources: Box<[IpNet]>,
    pub reply: StaticReply,
}

impl DontWake {
    /// Bounds the time that a tenant's expression can take on a worker that others share.
    const USER_AGENT_BYTES: usize = 512;

    /// Whether its only condition is on addresses, and `client` meets it. No other entry applies to raw TCP.
    pub fn has_only(&self, client: IpAddr) -> bool {
        let asks_of_http =
            self.user_agent.is_some() || self.path.is_some() || self.methods.len() + self.headers.len() > 0;
        !asks_of_http && self.sources.iter().any(|source| source.contains(&client))
    }

    /// `path` is decoded.
    pub fn matches(&self, method: &Method, path: &[u8], headers: &HeaderMap, client: IpAddr) -> bool {
        (self.methods.is_empty() || self.methods.contains(method))
            && self.path.as_ref().is_none_or(|pattern| pattern.matches(path))
            && self.headers.iter().all(|header| header.matches(headers))
            && (self.sources.is_empty() || self.sources.iter().any(|source| source.contains(&client)))
            && self.user_agent.as_ref().is_none_or(|expression| {
                let given = headers.get(http::header::USER_AGENT).map_or(&[][..], http::HeaderValue::as_bytes);
                expression.is_match(&given[..given.len().min(Self::USER_AGENT_BYTES)])
            })
    }
}

#[derive(Clone, Debug)]
pub struct WaitingPage {
    pub after: Duration,
    /// A page from a ConfigMap, in place of the built-in one.
    pub template: Option<Bytes>,
}

#[derive(Clone, Debug)]
pub struct Retry {
    pub on_status: Box<[StatusCode]>,
    /// Tries in all, the first included.
    pub attempts: u32,
}

#[derive(Clone, Debug, Default)]
pub struct CachePolicy {
    pub stale_while_asleep: Duration,
    pub rules: Box<[CacheRule]>,
}

impl CachePolicy {
    /// The rule with the longest prefix.
    pub fn rule_for(&self, path: &[u8]) -> Option<&CacheRule> {
        let rank = |rule: &CacheRule| (rule.path.segments().count(), rule.never);
        self.rules.iter().filter(|rule| rule.path.matches(path)).max_by(|one, other| rank(one).cmp(&rank(other)))
    }
}

#[derive(Clone, Debug)]
pub struct CacheRule {
    pub path: PathPattern,
    pub ttl: Option<Duration>,
    pub never: bool,
}
