//! What the cache still has to do with a request that it could not answer.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, Uri, header, request::Parts};
use http_body::Body;
use http_body_util::Either;

use super::{
    Stored,
    fetch::Fetch,
    key::{self, Key},
    metrics::METRICS,
    passed::Passed,
    status::set_status,
    store::Store,
};
use crate::net::BoxError;

/// Goes with a request to the backend and back. Dropping it lets any requests that wait for it go on.
pub struct Ticket(Task);

enum Task {
    Bypass,
    Invalidate(Box<Invalidation>),
    Fetch(Box<Fetch>),
}

impl Ticket {
    pub(super) fn bypassing() -> Self {
        Self(Task::Bypass)
    }

    pub(super) fn invalidating(invalidation: Invalidation) -> Self {
        Self(Task::Invalidate(Box::new(invalidation)))
    }

    pub(super) fn fetching(fetch: Fetch) -> Self {
        Self(Task::Fetch(Box::new(fetch)))
    }

    /// Waits for another request's fetch of the same reply and answers from it, or else readies
    /// `request` to be sent. Call it once.
    pub async fn join(&mut self, request: &mut Parts) -> Option<Response<Stored>> {
        let Task::Fetch(fetch) = &mut self.0 else { return None };
        fetch.join(request).await
    }

    /// A stale copy that the backend allowed to stand in when it cannot be reached.
    pub fn stale_on_error(&self) -> Option<Response<Stored>> {
        let Task::Fetch(fetch) = &self.0 else { return None };
        fetch.stale_on_error()
    }

    /// Undoes [`Self::join`], for a request that goes to another Service after all.
    pub fn abandon(self, request: &mut HeaderMap) {
        if let Task::Fetch(fetch) = self.0 {
            fetch.restore_conditions(request);
        }
    }

    /// Takes the target's reply, without hop-by-hop headers, and gives the client's.
    pub fn finish<B>(self, mut response: Response<B>) -> Response<Passed<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + Unpin + 'static,
    {
        let reason = match self.0 {
            Task::Fetch(fetch) => return fetch.finish(response),
            Task::Bypass => "bypass",
            Task::Invalidate(invalidation) => {
                if response.status().as_u16() < 400 {
                    invalidation
                        .apply([header::LOCATION, header::CONTENT_LOCATION].map(|name| response.headers().get(name)));
                }
                "method"
            }
        };
        METRICS.bypass.inc();
        set_status(response.headers_mut(), format_args!("fwd={reason}"));
        response.map(Either::Left)
    }
}

/// What a request with an unsafe method may change (RFC 9111, section 4.4).
pub(super) struct Invalidation {
    pub store: Arc<Store>,
    pub site: Key,
    pub url: Key,
    pub host: Box<str>,
    /// The request's path, which relative locations start from.
    pub target: Box<str>,
}

impl Invalidation {
    fn apply(&self, locations: [Option<&HeaderValue>; 2]) {
        self.store.invalidate(&self.url);
        for target in locations.into_iter().filter_map(|location| self.resolve(location?.to_str().ok()?)) {
            self.store.invalidate(&key::url(&self.site, &target));
        }
    }

    /// The path and query that `location` names, unless it is on another host.
    fn resolve(&self, location: &str) -> Option<String> {
        let location = location.split('#').next()?;
        if ["http://", "https://", "//"].iter().any(|start| location.starts_with(start)) {
            let uri: Uri = format!("http://{}", location.split_once("//")?.1).parse().ok()?;
            let same_host = uri.host()?.eq_ignore_ascii_case(&self.host);
            return uri.path_and_query().filter(|_| same_host).map(ToString::to_string);
        }
        let base = match location.bytes().next()? {
            b'/' => "",
            b'?' => &self.target,
            _ => &self.target[..=self.target.rfind('/')?],
        };
        Some(format!("{base}{location}"))
    }
}
