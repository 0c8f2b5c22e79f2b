//! Which replies may be stored, and when a stored one may answer a request.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_cache_semantics::{CacheOptions, CachePolicy};
use tokio::time::Instant;

use super::directives::{Directives, date, duration, members, seconds};

/// The most that is guessed from `Last-Modified` alone.
const MAX_HEURISTIC_LIFETIME: Duration = Duration::from_hours(24);

/// What a request and its route's policy say about reuse.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Terms {
    pub directives: Directives,
    pub authorization: bool,
    /// It has cookies, `Authorization` or a client certificate, so its reply may be for one person.
    pub personal: bool,
    pub ttl: Option<Duration>,
    pub stale_while_asleep: Option<Duration>,
}

/// How a stored reply can serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reuse {
    Fresh,
    /// Stale, but the client accepts that.
    Tolerated,
    /// Stale, and to be refreshed in the background.
    WhileRefreshing,
    AfterValidation,
}

/// The age and lifetime of a stored reply. The policy is applied on use, so that an edit takes effect at once.
#[derive(Clone, Debug)]
pub(super) struct Freshness {
    directives: Directives,
    received: Instant,
    initial_age: Duration,
    /// By the backend's headers.
    lifetime: Duration,
    /// The backend stated a lifetime above zero, so it means the reply to be shared.
    declared: bool,
    /// It answered an anonymous request, with a status that is cacheable by default.
    overridable: bool,
}

impl Freshness {
    /// `None` if the reply must not be stored, or could never be used again. `delay` is how long it took.
    pub fn of(terms: &Terms, status: StatusCode, headers: &HeaderMap, delay: Duration) -> Option<Self> {
        let directives = Directives::parse(headers);
        let is_stream =
            headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if terms.directives.no_store || headers.contains_key(header::SET_COOKIE) || is_stream {
            return None;
        }
        let now = SystemTime::now();
        let policy = library_policy(terms, status, headers, &directives, now);
        if !policy.is_storable() {
            return None;
        }

        let explicit = directives.max_age.or(directives.s_maxage).is_some() || headers.contains_key(header::EXPIRES);
        let lifetime = policy.time_to_live(now);
        let lifetime = if explicit { lifetime } else { lifetime.min(MAX_HEURISTIC_LIFETIME) };
        let declared = explicit && !lifetime.is_zero();
        let overridable = !terms.personal && matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 410);
        let has_validator = headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED);
        let usable = if terms.personal {
            declared
        } else {
            let by_policy = overridable && terms.ttl.or(terms.stale_while_asleep).is_some();
            let by_backend = directives.stale_while_revalidate.or(directives.stale_if_error).is_some();
            has_validator || (!directives.no_cache && (!lifetime.is_zero() || by_policy || by_backend))
        };
        let initial_age = initial_age(headers, delay, now);
        usable.then(|| Self { directives, received: Instant::now(), initial_age, lifetime, declared, overridable })
    }

    pub fn age(&self) -> Duration {
        self.initial_age + self.received.elapsed()
    }

    /// The age and the lifetime to compare. A `ttl` counts from when the reply arrived here.
    pub fn age_and_lifetime(&self, terms: &Terms) -> (Duration, Duration) {
        match terms.ttl.filter(|_| self.overridable && !terms.personal) {
            Some(ttl) => (self.received.elapsed(), ttl),
            None => (self.age(), self.lifetime),
        }
    }

    /// Whether it is fresh for a client that sets no conditions of its own.
    pub fn is_fresh(&self, terms: &Terms) -> bool {
        let (age, lifetime) = self.age_and_lifetime(terms);
        age < lifetime && !self.directives.no_cache
    }

    pub fn reuse(&self, terms: &Terms, asleep: bool) -> Reuse {
        let (asked, stored) = (&terms.directives, &self.directives);
        let (age, lifetime) = self.age_and_lifetime(terms);
        let too_old = asked.max_age.is_some_and(|limit| age >= duration(limit));
        let too_near_expiry = asked.min_fresh.is_some_and(|margin| age + duration(margin) > lifetime);
        if asked.no_cache || stored.no_cache || too_old || too_near_expiry {
            return Reuse::AfterValidation;
        }
        if age < lifetime {
            return Reuse::Fresh;
        }
        // `s-maxage` forbids stale use too, unless the same reply allows it in so many words.
        let unasked = stored.s_maxage.is_none();
        let sleeping = asleep && unasked && (self.overridable || self.declared);
        if self.is_stale_within(terms, stored.stale_while_revalidate.map(duration))
            || (sleeping && self.is_stale_within(terms, terms.stale_while_asleep))
        {
            Reuse::WhileRefreshing
        } else if unasked && self.is_stale_within(terms, asked.max_stale.map(duration)) {
            Reuse::Tolerated
        } else {
            Reuse::AfterValidation
        }
    }

    /// Whether `stale-if-error` lets it stand in for a failure.
    pub fn covers_errors(&self, terms: &Terms) -> bool {
        self.is_stale_within(terms, self.directives.stale_if_error.map(duration))
    }

    fn is_stale_within(&self, terms: &Terms, window: Option<Duration>) -> bool {
        let stored = &self.directives;
        let forbidden = stored.no_cache || stored.must_revalidate || stored.proxy_revalidate;
        // Someone who is signed in gets no stale copy of a page that was only kept for anonymous visitors.
        let suits = !terms.personal || self.declared;
        let (age, lifetime) = self.age_and_lifetime(terms);
        !forbidden && suits && window.is_some_and(|window| age < lifetime.saturating_add(window))
    }
}

/// The library's verdict on storing and lifetime. It gets headers in canonical form, because its own
/// parser heeds letter case, splits quoted text and knows one date format.
fn library_policy(
    terms: &Terms,
    status: StatusCode,
    headers: &HeaderMap,
    directives: &Directives,
    now: SystemTime,
) -> CachePolicy {
    let mut request = Request::new(());
    if terms.authorization {
        request.headers_mut().insert(header::AUTHORIZATION, HeaderValue::from_static("present"));
    }

    let flags = [
        ("no-store", directives.no_store),
        ("private", directives.private),
        ("public", directives.public),
        ("must-revalidate", directives.must_revalidate),
    ];
    let numbers = [("max-age", directives.max_age), ("s-maxage", directives.s_maxage)];
    let flags = flags.into_iter().filter(|(_, set)| *set).map(|(name, _)| name.to_owned());
    let numbers = numbers.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    let control = flags.chain(numbers).map(|text| (header::CACHE_CONTROL, text));
    let dates = [header::DATE, header::EXPIRES, header::LAST_MODIFIED]
        .into_iter()
        .filter(|name| headers.contains_key(name))
        .map(|name| {
            let text = date(headers, &name).map(httpdate::fmt_http_date).unwrap_or_default();
            (name, text)
        });

    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.headers_mut() =
        control.chain(dates).filter_map(|(name, text)| Some((name, HeaderValue::try_from(text).ok()?))).collect();
    CachePolicy::new_options(&request, &response, now, CacheOptions::default())
}

/// RFC 9111, section 4.2.3.
fn initial_age(headers: &HeaderMap, delay: Duration, now: SystemTime) -> Duration {
    // `Date` has whole seconds, so a reply made just now can look a second old.
    let apparent = date(headers, &header::DATE).and_then(|date| now.duration_since(date).ok()).unwrap_or_default();
    let stated = members(headers, &header::AGE).next().map(|age| duration(seconds(age).unwrap_or(u32::MAX)) + delay);
    apparent.saturating_sub(Duration::from_secs(1)).max(stated.unwrap_or_default())
}
