//! A shared HTTP cache by RFC 9111, in memory, for routes whose policy asks for one.
//!
//! A request meets it three times:
//! 1. [`Cache::lookup`], before it is counted. A hit ends here, and wakes nothing.
//! 2. [`Ticket::join`], once the app has a pod. Misses wait for one another only now, so until then
//!    each is counted, bounded and timed like any held request.
//! 3. [`Ticket::finish`], with the backend's reply.

mod budget;
mod directives;
mod entry;
mod fetch;
mod fill;
mod freshness;
mod key;
mod metrics;
mod passed;
mod status;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod ticket;

use std::{net::IpAddr, time::Duration};

use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;

pub use entry::Stored;
pub use storage::Cache;
pub use ticket::Ticket;

use crate::net::digest::digest;
use crate::routing::{CachePolicy, Route};
use directives::{Directives, members};
use fetch::Fetch;
use freshness::{Reuse, Terms};
use key::{Key, url};
use metrics::METRICS;
use status::{CACHE_STATUS, set_status};
use ticket::Invalidation;

/// A background refresh has no client to give up on it.
const REFRESH_TIMEOUT: Duration = Duration::from_mins(5);

/// What the proxy knows about a request, beside its head.
pub struct Context<'a> {
    pub route: &'a Route,
    /// Normalized.
    pub host: &'a str,
    /// Decoded, as rules match it.
    pub path: &'a [u8],
    pub client: IpAddr,
    pub tls: bool,
    pub client_certificate: bool,
    pub must_bypass: bool,
}

pub enum Lookup {
    Hit(Response<Stored>, Option<Box<Refresh>>),
    Miss(Ticket),
}

/// A request to send in the background, to replace a stale copy. Dropping it is harmless.
pub struct Refresh {
    pub head: Parts,
    pub ticket: Ticket,
}

impl Cache {
    pub fn lookup(&self, policy: &CachePolicy, context: &Context<'_>, request: &Parts) -> Lookup {
        let site = site(context);
        let url = url(&site, request.uri.path_and_query().map_or("/", |target| target.as_str()));
        if !request.method.is_safe() {
            let invalidation = Invalidation {
                store: self.store.clone(),
                site,
                url,
                host: context.host.into(),
                target: request.uri.path().into(),
            };
            return Lookup::Miss(Ticket::invalidating(invalidation));
        }
        let rule = policy.rule_for(context.path);
        if rule.is_some_and(|rule| rule.never) || context.must_bypass || !is_plain_read(request) {
            return Lookup::Miss(Ticket::bypassing());
        }

        let headers = &request.headers;
        let authorization = headers.contains_key(header::AUTHORIZATION);
        let terms = Terms {
            directives: Directives::parse(headers),
            authorization,
            personal: authorization || context.client_certificate || headers.contains_key(header::COOKIE),
            ttl: rule.and_then(|rule| rule.ttl),
            stale_while_asleep: Some(policy.stale_while_asleep).filter(|window| !window.is_zero()),
        };
        let origin = key::origin(context.tls, headers);
        let variants = self.store.get(&url);
        let found = variants.as_deref().and_then(|variants| fetch::select(variants, &origin, headers, context.client));
        let fetch = |request: &Parts| Fetch::new(self.clone(), url, origin, terms, context.client, request);

        if let Some(entry) = found {
            let asleep = !context.route.target.as_ref().is_some_and(|target| target.is_ready());
            let reuse = entry.freshness.reuse(&terms, asleep);
            if reuse != Reuse::AfterValidation {
                if reuse == Reuse::Fresh { &METRICS.hit } else { &METRICS.stale }.inc();
                let mut response = entry.answer(headers, request.method == Method::HEAD);
                let (age, lifetime) = entry.freshness.age_and_lifetime(&terms);
                let ttl = i128::from(lifetime.as_secs()) - i128::from(age.as_secs());
                set_status(response.headers_mut(), format_args!("hit; ttl={ttl}"));
                let refresh = (reuse == Reuse::WhileRefreshing && !terms.directives.no_store).then(|| {
                    let head = unconditional(request);
                    let ticket = Ticket::fetching(fetch(&head).in_background()?);
                    Some(Box::new(Refresh { head, ticket }))
                });
                return Lookup::Hit(response, refresh.flatten());
            }
        }
        if terms.directives.only_if_cached {
            METRICS.miss.inc();
            let mut response = Response::new(Stored::default());
            *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
            set_status(response.headers_mut(), format_args!("detail=only-if-cached"));
            return Lookup::Hit(response, None);
        }
        Lookup::Miss(Ticket::fetching(fetch(request)))
    }
}

/// Runs a [`Refresh`] to its end: its reply is stored as it is read.
pub async fn drain<B: Body + Unpin>(refresh: impl Future<Output = Response<B>>) {
    let read = async {
        let response = refresh.await;
        let is_stored = |status: &HeaderValue| status.as_bytes().ends_with(b"; stored");
        if response.headers().get_all(CACHE_STATUS).iter().next_back().is_some_and(is_stored) {
            let mut body = response.into_body();
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        }
    };
    if tokio::time::timeout(REFRESH_TIMEOUT, read).await.is_err() {
        tracing::debug!("gave up refreshing a cached reply");
    }
}

/// Entries never cross routes or hosts, nor outlive a change of the route's Service.
fn site(context: &Context<'_>) -> Key {
    let route = context.route;
    let app = route.target.as_ref().map(|target| target.name());
    let backend = route.port.as_ref().map(|port| &port.name).or(app).map_or("", |name| name);
    digest([route.id.kind.as_str(), &route.id.namespace, &route.id.name, backend, context.host])
}

/// A GET or HEAD that the backend would see just as the cache does.
fn is_plain_read(request: &Parts) -> bool {
    let headers = &request.headers;
    // A header that `Connection` names is dropped on the way, so the reply would be filed under a value that it never saw.
    let harmless =
        |option: &[u8]| ["keep-alive", "close", "te"].iter().any(|name| option.eq_ignore_ascii_case(name.as_bytes()));
    matches!(request.method, Method::GET | Method::HEAD)
        && members(headers, &header::CONNECTION).all(harmless)
        && ![header::UPGRADE, header::IF_MATCH, header::IF_UNMODIFIED_SINCE]
            .iter()
            .any(|name| headers.contains_key(name))
}

/// A GET for the whole of what `request` asked for.
fn unconditional(request: &Parts) -> Parts {
    let mut head = http::Request::new(()).into_parts().0;
    (head.uri, head.version, head.headers) = (request.uri.clone(), request.version, request.headers.clone());
    for name in [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::IF_RANGE, header::RANGE] {
        head.headers.remove(name);
    }
    head
}
