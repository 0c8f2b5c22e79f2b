//! The cache on a paused clock, with the test in the place of the proxy and the backend.

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tokio::time::advance;

use std::sync::Arc;

use http::HeaderMap;

use super::*;
use crate::net::BoxError;
use crate::{
    routing::{CacheRule, PathPattern, RouteId, RouteKind},
    upstream::Endpoints,
    wake::{App, Registry},
};

type Headers<'a> = &'a [(&'a str, &'a str)];

const MINUTE: Duration = Duration::from_mins(1);
const FRESH: (&str, &str) = ("cache-control", "max-age=60");
const COOKIE: (&str, &str) = ("cookie", "user=1");

struct Site {
    cache: Cache,
    policy: CachePolicy,
    route: Route,
}

fn header_map(headers: Headers<'_>) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn head(method: Method, target: &str, headers: Headers<'_>) -> Parts {
    let mut head = http::Request::builder().method(method).uri(target).body(()).unwrap().into_parts().0;
    head.headers = header_map(headers);
    head
}

fn reply(status: u16, headers: Headers<'_>, body: &str) -> Response<Full<Bytes>> {
    let mut response = Response::builder().status(status).body(Full::from(body.to_owned())).unwrap();
    *response.headers_mut() = header_map(headers);
    response
}

async fn read(response: Response<impl Body<Error: std::fmt::Debug>>) -> Response<Bytes> {
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

impl Site {
    /// Asleep, with a `ttl` of a minute under `/ttl`.
    fn new(stale_while_asleep: Duration) -> Self {
        let id = RouteId { namespace: "default".into(), name: "shop".into(), kind: RouteKind::InterceptorRoute };
        let backend = Arc::new(App::new("default", "shop"));
        let route = Route::new(id, 0, Vec::new(), Some(backend), Registry::new(true).counts("default/shop"));
        let rule = |path, ttl, never| CacheRule { path: PathPattern::prefix(path).unwrap(), ttl, never };
        let rules = [rule("/ttl", Some(MINUTE), false), rule("/ttl/never", None, true)].into();
        Self { cache: Cache::new(64 << 10, 8 << 10), policy: CachePolicy { stale_while_asleep, rules }, route }
    }

    fn lookup(&self, head: &Parts) -> Lookup {
        let context = Context {
            route: &self.route,
            host: "shop.test",
            path: head.uri.path().as_bytes(),
            client: [127, 0, 0, 1].into(),
            tls: false,
            client_certificate: false,
            must_bypass: false,
        };
        self.cache.lookup(&self.policy, &context, head)
    }

    fn miss(&self, head: &Parts) -> Ticket {
        let Lookup::Miss(ticket) = self.lookup(head) else { panic!("a hit for {head:?}") };
        ticket
    }

    /// A miss, up to the moment that it is sent.
    async fn send(&self, method: Method, target: &str, headers: Headers<'_>) -> (Ticket, Parts) {
        let mut head = head(method, target, headers);
        let mut ticket = self.miss(&head);
        assert!(ticket.join(&mut head).await.is_none());
        (ticket, head)
    }

    async fn fetch(&self, target: &str, request: Headers<'_>, response: Headers<'_>) -> Response<Bytes> {
        read(self.send(Method::GET, target, request).await.0.finish(reply(200, response, "0123456789"))).await
    }

    async fn hit(&self, target: &str, headers: Headers<'_>) -> Option<Response<Bytes>> {
        let Lookup::Hit(response, _) = self.lookup(&head(Method::GET, target, headers)) else { return None };
        Some(read(response).await)
    }

    async fn has(&self, target: &str, headers: Headers<'_>) -> bool {
        self.hit(target, headers).await.is_some()
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_ages_and_expires() {
    let site = Site::new(Duration::ZERO);
    site.fetch("/", &[], &[FRESH, ("age", "10"), ("link", "a"), ("link", "b")]).await;
    advance(Duration::from_secs(49)).await;
    let hit = site.hit("/", &[]).await.unwrap();
    assert_eq!(hit.headers()["age"], "59");
    assert_eq!(hit.headers()["cache-status"], "wakegate; hit; ttl=1");
    assert_eq!(hit.headers().get_all("link").iter().collect::<Vec<_>>(), ["a", "b"]);
    advance(Duration::from_secs(1)).await;
    assert!(!site.has("/", &[]).await);
}

#[tokio::test(start_paused = true)]
async fn ttl_overrides_freshness_and_nothing_else() {
    let authorization = ("authorization", "Bearer x");
    let cases: [(Headers, Headers, bool); 15] = [
        (&[], &[], true),
        (&[], &[("cache-control", "max-age=0"), ("age", "99999999999999999999")], true),
        (&[], &[("cache-control", "Private")], false),
        (&[], &[("cache-control", "no-store")], false),
        (&[], &[("cache-control", "no-cache"), ("etag", "\"a\"")], false),
        (&[], &[("cache-control", "public, max-age=60"), ("set-cookie", "a=b")], false),
        (&[], &[("vary", "accept, *")], false),
        (&[], &[("content-type", "text/event-stream")], false),
        (&[("cache-control", "no-store")], &[], false),
        (&[COOKIE], &[], false),
        (&[COOKIE], &[("last-modified", "Mon, 01 Jan 2001 00:00:00 GMT")], false),
        (&[COOKIE], &[FRESH], true),
        (&[authorization], &[FRESH], false),
        (&[authorization], &[("cache-control", "public, max-age=0")], false),
        (&[authorization], &[("cache-control", "public, max-age=60")], true),
    ];
    for (request, response, shared) in cases {
        let site = Site::new(MINUTE);
        site.fetch("/ttl", request, response).await;
        assert_eq!(site.has("/ttl", &[]).await, shared, "{request:?} {response:?}");
    }

    let site = Site::new(MINUTE);
    site.fetch("/ttl", &[], &[]).await;
    site.fetch("/ttl", &[COOKIE], &[("cache-control", "private")]).await;
    assert!(site.has("/ttl", &[]).await, "a signed-in visitor does not evict the anonymous page");
    site.fetch("/ttl/never/x", &[], &[FRESH]).await;
    assert!(!site.has("/ttl/never/x", &[]).await);
    read(site.send(Method::GET, "/ttl/error", &[]).await.0.finish(reply(503, &[], "down"))).await;
    assert!(!site.has("/ttl/error", &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_stale_copy_is_served_only_while_asleep_within_the_window_and_where_allowed() {
    let site = Site::new(MINUTE);
    let forbidding = ["max-age=60, must-revalidate", "max-age=60, proxy-revalidate", "s-maxage=60"];
    for (index, control) in forbidding.iter().enumerate() {
        site.fetch(&format!("/{index}"), &[], &[("cache-control", control)]).await;
    }
    site.fetch("/", &[], &[FRESH]).await;
    advance(Duration::from_secs(119)).await;
    for (index, control) in forbidding.iter().enumerate() {
        assert!(!site.has(&format!("/{index}"), &[]).await, "{control}");
    }

    let lookup = || site.lookup(&head(Method::HEAD, "/", &[("if-none-match", "\"mine\"")]));
    let Lookup::Hit(_, Some(refresh)) = lookup() else { panic!("no refresh") };
    assert_eq!((&refresh.head.method, refresh.head.headers.len()), (&Method::GET, 0));
    assert!(matches!(lookup(), Lookup::Hit(_, None)), "one refresh at a time");
    drop(refresh);

    let backend = site.route.target.as_ref().unwrap();
    backend.set_endpoints(Endpoints { ready: 1, ..Endpoints::default() });
    assert!(!site.has("/", &[]).await);
    backend.set_endpoints(Endpoints::default());
    assert!(site.has("/", &[]).await);
    advance(Duration::from_secs(1)).await;
    assert!(!site.has("/", &[]).await);
}

#[tokio::test(start_paused = true)]
async fn revalidation_renews_a_copy_but_never_keeps_a_cookie() {
    let site = Site::new(Duration::ZERO);
    site.fetch("/", &[], &[FRESH, ("etag", "\"1\""), ("x-edition", "old")]).await;
    advance(MINUTE).await;

    let (ticket, sent) = site.send(Method::GET, "/", &[("if-none-match", "\"0\"")]).await;
    assert_eq!(sent.headers["if-none-match"], "\"1\"");
    let own = read(ticket.finish(reply(304, &[("set-cookie", "a=b")], ""))).await;
    assert_eq!((own.status().as_u16(), own.body().len()), (200, 10));
    assert_eq!(own.headers()["set-cookie"], "a=b");

    read(site.send(Method::GET, "/", &[]).await.0.finish(reply(304, &[("x-edition", "new")], ""))).await;
    let hit = site.hit("/", &[]).await.unwrap();
    assert_eq!(hit.headers()["x-edition"], "new");
    assert!(!hit.headers().contains_key("set-cookie"));
    assert_eq!(site.hit("/", &[("if-none-match", "\"0\", W/\"1\"")]).await.unwrap().status(), 304);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_was_on_its_way_during_a_write_is_not_stored() {
    let site = Site::new(Duration::ZERO);
    let (slow_read, _) = site.send(Method::GET, "/", &[]).await;
    site.send(Method::PUT, "/", &[]).await.0.finish(reply(204, &[], ""));
    read(slow_read.finish(reply(200, &[FRESH], "before the write"))).await;
    assert!(!site.has("/", &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_the_locations_that_it_names_on_its_own_host() {
    for (status, location, invalidated) in [
        (201, "/a/b", true),
        (303, "b#top", true),
        (200, "https://SHOP.test:443/a/b", true),
        (200, "//other.test/a/b", false),
        (500, "/a/b", false),
    ] {
        let site = Site::new(Duration::ZERO);
        site.fetch("/a/b", &[], &[FRESH]).await;
        site.send(Method::POST, "/a/new", &[]).await.0.finish(reply(status, &[("location", location)], ""));
        assert_eq!(!site.has("/a/b", &[]).await, invalidated, "{status} {location}");
    }
}

#[tokio::test(start_paused = true)]
async fn followers_take_over_from_a_leader_that_leaves_and_stop_waiting_for_one_that_hangs() {
    let site = Site::new(Duration::ZERO);
    let start = tokio::time::Instant::now();
    let leader = site.send(Method::GET, "/", &[]).await;
    let (hanging, ()) = tokio::join!(site.send(Method::GET, "/", &[]), async { drop(leader) });
    assert_eq!(start.elapsed(), Duration::ZERO);

    site.send(Method::GET, "/", &[]).await;
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    site.send(Method::GET, "/", &[]).await;
    assert_eq!(start.elapsed(), Duration::from_secs(10), "later requests do not wait at all");
    drop(hanging);
}

#[tokio::test(start_paused = true)]
async fn ranges_are_cut_across_chunks() {
    let site = Site::new(Duration::ZERO);
    let frames = ["012", "3456", "789"].map(|text| Ok::<_, BoxError>(Frame::data(Bytes::from(text))));
    let chunked = reply(200, &[FRESH], "").map(|_| StreamBody::new(futures_util::stream::iter(frames)));
    read(site.send(Method::GET, "/", &[]).await.0.finish(chunked)).await;
    for (range, status, body) in [
        ("bytes=2-7", 206, "234567"),
        ("bytes=7-", 206, "789"),
        ("bytes=-4", 206, "6789"),
        ("bytes=9-18446744073709551615", 206, "9"),
        ("bytes=10-", 200, "0123456789"),
        ("bytes=0-1,3-4", 200, "0123456789"),
    ] {
        let hit = site.hit("/", &[("range", range)]).await.unwrap();
        assert_eq!((hit.status().as_u16(), hit.body().as_ref()), (status, body.as_bytes()), "{range}");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_for_as_long_as_it_says() {
    let site = Site::new(Duration::ZERO);
    site.fetch("/", &[], &[("cache-control", "max-age=60, stale-if-error=60")]).await;
    for expected in [200, 502] {
        advance(MINUTE).await;
        let (ticket, _) = site.send(Method::GET, "/", &[]).await;
        assert_eq!(ticket.stale_on_error().is_some(), expected == 200);
        assert_eq!(ticket.finish(reply(502, &[], "")).status(), expected);
    }
}
