//! A GET or HEAD that missed: sharing its fetch, revalidating, and storing the reply.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Response, StatusCode, header, request::Parts};
use http_body::Body;
use http_body_util::Either;
use tokio::time::{Instant, timeout_at};

use super::{
    Cache, Stored,
    entry::{Entry, Reply},
    fill::{self, Bounds, Filled},
    freshness::{Freshness, Reuse, Terms},
    key::{self, Key},
    metrics::METRICS,
    passed::{Passed, own},
    status::set_status,
    store::{Lead, Slot, Turn},
};
use crate::net::BoxError;
use crate::net::digest::digest;

/// The longest that a request waits for others' fetches before making its own.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The first reply may turn out to vary, and a leader may hang up.
const MAX_ROUNDS: usize = 3;

const CONDITIONS: [HeaderName; 2] = [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];

/// The newest stored reply that suits a request.
pub(super) fn select<'a>(
    variants: &'a [Arc<Entry>],
    origin: &Key,
    request: &HeaderMap,
    client: IpAddr,
) -> Option<&'a Arc<Entry>> {
    variants.iter().find(|entry| entry.variant == key::variant(origin, &entry.vary, request, client))
}

pub(super) struct Fetch {
    cache: Cache,
    url: Key,
    origin: Key,
    terms: Terms,
    client: IpAddr,
    /// As the client sent them.
    headers: HeaderMap,
    head_only: bool,
    background: bool,
    lead: Option<Lead>,
    sent: Option<Sent>,
}

/// How things stood when the request went to the backend.
struct Sent {
    at: Instant,
    slot: Slot,
    found: Found,
    /// It carries the stored reply's validators in place of the client's.
    validating: bool,
}

struct Found {
    entry: Option<Arc<Entry>>,
    /// For `Cache-Status`.
    reason: &'static str,
    /// Names the requests that the same reply should serve, as far as is known.
    flight: Key,
}

impl Fetch {
    pub fn new(cache: Cache, url: Key, origin: Key, terms: Terms, client: IpAddr, request: &Parts) -> Self {
        let (headers, head_only) = (request.headers.clone(), request.method == Method::HEAD);
        Self { cache, url, origin, terms, client, headers, head_only, background: false, lead: None, sent: None }
    }

    /// `None` if the reply is being fetched already.
    pub fn in_background(mut self) -> Option<Self> {
        self.lead = Some(self.cache.store.try_lead(self.find().flight)?);
        self.background = true;
        Some(self)
    }

    pub async fn join(&mut self, request: &mut Parts) -> Option<Response<Stored>> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut rounds = if self.background || self.terms.directives.no_cache { 0 } else { MAX_ROUNDS };
        let found = loop {
            let found = self.find();
            if let Some(entry) =
                found.entry.as_ref().filter(|entry| entry.freshness.reuse(&self.terms, false) == Reuse::Fresh)
            {
                self.count(&METRICS.collapsed);
                return Some(self.answer(entry, format_args!("fwd=miss; collapsed")));
            }
            if rounds == 0 {
                break found;
            }
            rounds -= 1;
            match self.cache.store.turn(found.flight, self.expects_whole_reply(&found)) {
                Turn::Lead(lead) => {
                    self.lead = Some(lead);
                    // The last leader may have ended since the look-up, so look once more.
                    rounds = 0;
                }
                Turn::Alone => break found,
                Turn::Follow(mut leader) => {
                    if timeout_at(deadline, leader.changed()).await.is_err() {
                        self.cache.store.mark_unshared(found.flight);
                        rounds = 0;
                    }
                }
            }
        };

        let slot = self.cache.store.begin(self.url);
        let validating = found.entry.as_ref().is_some_and(|entry| add_validators(&entry.reply, &mut request.headers));
        self.sent = Some(Sent { at: Instant::now(), slot, found, validating });
        None
    }

    pub fn restore_conditions(&self, request: &mut HeaderMap) {
        for name in CONDITIONS {
            request.remove(&name);
            for value in self.headers.get_all(&name) {
                request.append(&name, value.clone());
            }
        }
    }

    pub fn stale_on_error(&self) -> Option<Response<Stored>> {
        let entry = self.find().entry.filter(|entry| entry.freshness.covers_errors(&self.terms))?;
        self.count(&METRICS.stale);
        Some(self.answer(&entry, format_args!("fwd=stale; detail=stale-if-error")))
    }

    pub fn finish<B>(mut self, mut response: Response<B>) -> Response<Passed<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + Unpin + 'static,
    {
        let Some(sent) = self.sent.take() else { return response.map(Either::Left) };
        let status = response.status();
        if let Some(entry) = sent.found.entry.as_ref().filter(|_| sent.validating && status == StatusCode::NOT_MODIFIED)
        {
            return self.revalidated(&sent, entry, response.headers()).map(own);
        }
        if matches!(status.as_u16(), 500 | 502..=504)
            && let Some(stale) = self.stale_on_error()
        {
            self.cache.store.mark_unshared(sent.found.flight);
            return stale.map(own);
        }

        self.count(&METRICS.miss);
        let reason = sent.found.reason;
        let length =
            response.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let fits = !self.head_only && length.is_none_or(|length| length <= self.cache.max_object_size);
        let Some(entry) = self.entry(&sent, status, response.headers()).filter(|_| fits) else {
            if !self.head_only && !matches!(status.as_u16(), 206 | 304) {
                self.give_up(&sent, !status.is_server_error());
            }
            set_status(response.headers_mut(), format_args!("fwd={reason}"));
            return response.map(Either::Left);
        };
        set_status(response.headers_mut(), format_args!("fwd={reason}; stored"));
        if length == Some(0) || response.body().is_end_stream() {
            self.store(&sent, entry);
            return response.map(Either::Left);
        }

        // Only the body is awaited now, so the connection's read buffer can go.
        self.headers = HeaderMap::new();
        let bounds = Bounds { budget: self.cache.budget.clone(), max_size: self.cache.max_object_size, length };
        let done = move |filled| match filled {
            Filled::Whole(chunks) => {
                self.store(&sent, Entry { reply: Reply { chunks: chunks.into(), ..entry.reply }, ..entry });
            }
            Filled::Unstorable => self.give_up(&sent, true),
            Filled::Interrupted => {}
        };
        response.map(|body| own(fill::start(body, bounds, done)))
    }

    fn revalidated(&self, sent: &Sent, stale: &Entry, update: &HeaderMap) -> Response<Stored> {
        self.count(&METRICS.revalidated);
        let (status, chunks) = (stale.reply.status, &stale.reply.chunks);
        let headers = stale.reply.updated_headers(update);
        match self.entry(sent, status, &headers) {
            Some(mut entry) => {
                entry.reply.chunks = chunks.clone();
                self.store(sent, entry);
            }
            // The backend has just confirmed the copy, so a cookie for this client is no reason to drop it.
            None => self.give_up(sent, !update.contains_key(header::SET_COOKIE)),
        }
        let reply = Reply { chunks: chunks.clone(), ..Reply::new(status, &headers) };
        let mut response = reply.answer(&self.headers, self.head_only);
        set_status(response.headers_mut(), format_args!("fwd={}; fwd-status=304", sent.found.reason));
        response
    }

    fn find(&self) -> Found {
        let variants = self.cache.store.get(&self.url).unwrap_or_default();
        let entry = select(&variants, &self.origin, &self.headers, self.client).cloned();
        let reason = match &entry {
            Some(entry) if entry.freshness.is_fresh(&self.terms) => "request",
            Some(_) => "stale",
            None if variants.is_empty() => "uri-miss",
            None => "vary-miss",
        };
        let vary = entry.as_ref().or(variants.first()).map_or(&[][..], |entry| &entry.vary);
        let variant = key::variant(&self.origin, vary, &self.headers, self.client);
        let flight = digest([&self.url[..], &variant, &[u8::from(self.terms.personal)]]);
        Found { entry, reason, flight }
    }

    /// Whether others could gain by waiting for this request.
    fn expects_whole_reply(&self, found: &Found) -> bool {
        let conditional = CONDITIONS.iter().any(|name| self.headers.contains_key(name));
        let partial = self.head_only || self.headers.contains_key(header::RANGE);
        !partial && !self.terms.directives.no_store && (!conditional || found.entry.is_some())
    }

    /// The reply as it would be stored, without its body, if it may be.
    fn entry(&self, sent: &Sent, status: StatusCode, headers: &HeaderMap) -> Option<Entry> {
        let freshness = Freshness::of(&self.terms, status, headers, sent.at.elapsed())?;
        let vary = key::vary(headers)?;
        let variant = key::variant(&self.origin, &vary, &self.headers, self.client);
        Some(Entry { vary, variant, freshness, reply: Reply::new(status, headers) })
    }

    fn store(&self, sent: &Sent, entry: Entry) {
        if entry.freshness.is_fresh(&self.terms) {
            self.cache.store.mark_shared(&sent.found.flight);
        } else {
            self.cache.store.mark_unshared(sent.found.flight);
        }
        sent.slot.fill(entry);
    }

    /// Nothing is stored. If the backend has `replaced` the old copy, that must not be served stale later.
    fn give_up(&self, sent: &Sent, replaced: bool) {
        // A client cannot have a copy dropped, or sharing stopped, by asking for its reply not to be stored.
        if self.terms.directives.no_store {
            return;
        }
        self.cache.store.mark_unshared(sent.found.flight);
        if let Some(old) = sent.found.entry.as_ref().filter(|_| replaced && !self.terms.personal) {
            sent.slot.discard(&old.variant);
        }
    }

    fn answer(&self, entry: &Entry, status: std::fmt::Arguments<'_>) -> Response<Stored> {
        let mut response = entry.answer(&self.headers, self.head_only);
        set_status(response.headers_mut(), status);
        response
    }

    fn count(&self, result: &prometheus::IntCounter) {
        if !self.background {
            result.inc();
        }
    }
}

/// Replaces the client's conditions with the stored reply's, if it has any.
fn add_validators(stored: &Reply, request: &mut HeaderMap) -> bool {
    let validators = [header::ETAG, header::LAST_MODIFIED].map(|name| stored.header(&name));
    if validators.iter().all(Option::is_none) {
        return false;
    }
    for (condition, value) in CONDITIONS.into_iter().zip(validators) {
        match value {
            Some(value) => request.insert(condition, value.clone()),
            None => request.remove(condition),
        };
    }
    true
}
