//! The cache, between real clients and a real backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc;

use crate::outside::assert_has;
use crate::stage::*;
use crate::support::*;

const FRESH: (&str, &str) = ("reply-cache-control", "max-age=600");

/// Answers with its name and a serial number, and with header `X` for each `reply-X` in the request.
/// It answers 304 to the entity tag `"same"`, and pads the body to the request's `size`.
fn origin(name: &'static str) -> Pod {
    let serial = Arc::new(AtomicUsize::new(1));
    Pod::serve(move |request| {
        let headers = request.headers();
        let unchanged = headers.get("if-none-match").is_some_and(|tag| tag == "\"same\"");
        let size: usize = headers.get("size").map_or(0, |size| size.to_str().unwrap().parse().unwrap());
        let mut body = format!("{name} {}", serial.fetch_add(1, Ordering::SeqCst)).into_bytes();
        body.resize(size.max(body.len()), b'.');
        let mut response = if unchanged { respond(304, "") } else { respond(200, body) };
        for (name, value) in headers {
            if let Some(name) = name.as_str().strip_prefix("reply-") {
                response.headers_mut().append(http::HeaderName::try_from(name).unwrap(), value.clone());
            }
        }
        async { response }
    })
}

/// A pod whose cacheable, chunked replies the test writes.
fn streaming_origin() -> (Pod, mpsc::UnboundedReceiver<BodySender>) {
    let (senders, streams) = mpsc::unbounded_channel();
    let pod = Pod::serve(move |_| {
        let (sender, body) = body_channel();
        senders.send(sender).unwrap();
        async { http::Response::builder().header("cache-control", "max-age=600").body(body).unwrap() }
    });
    (pod, streams)
}

async fn get(gate: &Wakegate, target: &str, headers: &[(&str, &str)]) -> Reply {
    gate.send(headers.iter().fold(Call::get("shop.test", target), |call, (name, value)| call.header(name, value))).await
}

fn status(reply: &Reply) -> &str {
    reply.header("cache-status").unwrap_or_default()
}

#[tokio::test]
async fn a_sleeping_site_serves_its_pages_without_waking() {
    let pod = origin("a");
    let rules = json!([{"pathPrefix": "/assets", "ttl": "10m"}, {"pathPrefix": "/api", "never": true}]);
    let (gate, manifests) = shop(&[&pod], json!({"cache": {"rules": rules}})).await;
    assert_eq!(status(&get(&gate, "/", &[FRESH]).await), "wakegate; fwd=uri-miss; stored");
    get(&gate, "/assets/app.js", &[]).await;
    for (target, headers) in [("/api/x", &[FRESH][..]), ("/unmarked", &[]), ("/assets/app.js", &[("cookie", "a=b")])] {
        assert_ne!(get(&gate, target, headers).await.body, get(&gate, target, headers).await.body, "{target}");
    }

    scale(&gate, &manifests, &[]).await;
    let hit = get(&gate, "/", &[]).await;
    assert_eq!((hit.status, hit.text(), hit.header("content-length")), (200, "a 1", Some("3")));
    assert_has(status(&hit), "wakegate; hit; ttl=");
    assert!(hit.header("age").unwrap().parse::<u32>().unwrap() < 600);
    assert_eq!(Connection::h2c(gate.proxy()).await.send(Call::get("shop.test", "/assets/app.js")).await.text(), "a 2");
    let head = gate.send(Call::new("HEAD", "shop.test", "/")).await;
    assert_eq!((head.text(), head.header("content-length")), ("", Some("3")));

    assert_eq!(counted(&gate, "shop").await, 8, "only the misses");
    let metrics = gate.metrics().await;
    let results =
        ["hit", "miss", "bypass"].map(|result| metrics.count("wakegate_cache_requests_total", &[("result", result)]));
    assert_eq!((results, metrics.count("wakegate_cache_urls", &[])), ([3, 6, 2], 2));
}

#[tokio::test]
async fn a_stale_copy_is_served_at_once_and_wakes_the_app_unless_a_robot_asks() {
    let (old, new) = (origin("old"), origin("new"));
    let policy = json!({"cache": {"staleWhileAsleep": "1h"}, "dontWake": [{"userAgent": "bot"}], "waitingPage": {"after": "0s"}});
    let (gate, manifests) = shop(&[&old], policy).await;
    get(&gate, "/", &[]).await;
    assert_eq!(get(&gate, "/", &[]).await.text(), "old 2", "awake, a stale copy is not used");
    scale(&gate, &manifests, &[]).await;

    assert_eq!(get(&gate, "/", &[("user-agent", "bot")]).await.text(), "old 2");
    assert_eq!(get(&gate, "/other", &[("user-agent", "bot")]).await.status, 503);
    assert_eq!((counted(&gate, "shop").await, gate.in_flight("shop").await), (2, 0));

    for _ in 0..3 {
        assert_eq!(get(&gate, "/", &[FRESH, ("accept", "text/html")]).await.text(), "old 2");
    }
    gate.wait_in_flight("shop", 1).await;
    scale(&gate, &manifests, &[&new]).await;
    gate.wait_idle().await;
    let refreshed = get(&gate, "/", &[]).await;
    assert_eq!((refreshed.text(), new.requests().len(), counted(&gate, "shop").await), ("new 1", 1, 3));
    assert_eq!(new.last_request().header("x-forwarded-host"), Some("shop.test"));
}

#[tokio::test]
async fn a_crowd_at_a_cold_route_is_counted_and_makes_one_fetch_for_each_variant() {
    let pod = origin("a");
    let (gate, manifests) = shop(&[], json!({"cache": {}})).await;
    let crowd = async |target, headers: &[(&str, &str)]| {
        let replies = join_all(["de", "en"].repeat(10).into_iter().map(async |language| {
            get(&gate, target, &[headers, &[("accept-language", language)]].concat()).await.body
        }));
        replies.await.into_iter().collect::<std::collections::HashSet<_>>().len()
    };
    let (same, by_language, private, ()) = tokio::join!(
        crowd("/same", &[FRESH]),
        crowd("/by-language", &[FRESH, ("reply-vary", "Accept-Language")]),
        crowd("/private", &[("reply-cache-control", "private, max-age=600")]),
        async {
            gate.wait_in_flight("shop", 60).await;
            scale(&gate, &manifests, &[&pod]).await;
        }
    );
    assert_eq!((same, by_language, private, pod.requests().len()), (1, 2, 20, 23));
    gate.wait_idle().await;
}

#[tokio::test]
async fn copies_are_revalidated_and_invalidated() {
    let pod = origin("a");
    let (gate, _manifests) = shop(&[&pod], json!({"cache": {}})).await;
    get(&gate, "/", &[("reply-etag", "\"same\""), ("reply-cache-control", "no-cache")]).await;
    let confirmed = get(&gate, "/", &[FRESH]).await;
    assert_eq!((confirmed.status, confirmed.text()), (200, "a 1"));
    assert_eq!(status(&confirmed), "wakegate; fwd=stale; fwd-status=304");
    assert_eq!(get(&gate, "/", &[("if-none-match", "\"same\"")]).await.status, 304);
    assert_eq!(pod.requests().len(), 2);

    gate.send(Call::post("shop.test", "/", "change")).await;
    assert_eq!(get(&gate, "/", &[]).await.text(), "a 4");
}

#[tokio::test]
async fn entries_never_cross_routes_or_hosts_and_cannot_be_poisoned() {
    let pod = origin("a");
    let (gate, manifests) = shop(&[&pod], json!({"cache": {}})).await;
    let beta =
        json!({"target": {"service": "shop"}, "rules": [{"hosts": ["shop.test"], "headers": [{"name": "x-beta"}]}]});
    let shop = route("shop").spec(json!({"rules": [{"hosts": ["shop.test", "alias.test"]}]}));
    manifests.apply([shop, route("beta").spec(beta), route_policy("beta").spec(json!({"cache": {}}))]);
    scale(&gate, &manifests, &[&pod]).await;

    let odd: [fn(Call) -> Call; 9] = [
        |call| call.header("x-beta", "1"),
        |call| call.header("x-forwarded-host", "evil.test"),
        |call| call.header("x_forwarded_host", "evil.test"),
        |call| call.header("x-forwarded-proto", "https"),
        |call| call.header("x-forwarded-prefix", "/evil"),
        |call| call.header("x-original-url", "/evil"),
        |call| call.header("x-http-method-override", "HEAD"),
        |call| call.header("connection", "accept-language"),
        |call| call.body(full("a=evil")),
    ];
    let hosts = ["alias.test", "shop.test:1337"].map(|host| Call::get(host, "/"));
    for call in odd.map(|edit| edit(Call::get("shop.test", "/"))).into_iter().chain(hosts) {
        let reply = gate.send(call.header(FRESH.0, FRESH.1)).await;
        assert_has(status(&reply), "fwd=");
    }
    assert_eq!(get(&gate, "/", &[FRESH]).await.text(), "a 12");
    assert_eq!(
        get(&gate, "/", &[("x-forwarded-for", "192.0.2.1"), ("forwarded", "host=evil.test")]).await.text(),
        "a 12"
    );
}

#[tokio::test]
async fn a_body_streams_while_it_is_stored_and_one_cut_short_is_not() {
    let (pod, mut streams) = streaming_origin();
    let (gate, _manifests) = shop(&[&pod], json!({"cache": {}})).await;
    for whole in [false, true] {
        let mut client = Connection::http1(gate.proxy()).await;
        let mut response = client.open(Call::get("shop.test", "/")).await.unwrap();
        let sender = soon("a fetch", streams.recv()).await.unwrap();
        sender.send("first").await;
        assert_eq!(next_data(response.body_mut()).await.unwrap(), "first");
        sender.send(", second").await;
        if whole {
            drop(sender);
        } else {
            sender.abort().await;
        }
        assert_eq!(Reply::read(response).await.is_ok(), whole);
    }
    assert_eq!(get(&gate, "/", &[]).await.text(), "first, second");

    let mut leaving = Connection::http1(gate.proxy()).await;
    drop((leaving.open(Call::get("shop.test", "/endless")).await, leaving));
    soon("the end of a fetch that nobody wants", streams.recv().await.unwrap().closed()).await;
    gate.wait_idle().await;
}

#[tokio::test]
async fn the_budget_and_the_largest_object_hold() {
    let (pod, (chunked, mut streams)) = (origin("a"), streaming_origin());
    let manifests = shop_manifests(&[&pod], json!({"cache": {}}));
    let launch =
        Wakegate::interceptor().env("WAKEGATE_CACHE_SIZE", "256Ki").env("WAKEGATE_CACHE_MAX_OBJECT_SIZE", "32Ki");
    let gate = launch.manifests(&manifests).start().await;

    for (size, stored) in [("32768", true), ("32769", false)] {
        let fetch = async || get(&gate, &format!("/{size}"), &[FRESH, ("size", size)]).await.body;
        assert_eq!(fetch().await == fetch().await, stored, "{size}");
    }
    for page in 0..50 {
        get(&gate, &format!("/page/{page}"), &[FRESH, ("size", "20000")]).await;
    }
    assert_has(status(&get(&gate, "/page/49", &[]).await), "hit");
    let size = gate.metrics().await.count("wakegate_cache_size_bytes", &[]);
    assert!((128 << 10..=256 << 10).contains(&size), "{size}");

    scale(&gate, &manifests, &[&chunked]).await;
    let pieces: Vec<_> = (b'a'..=b'z').map(|letter| vec![letter; 5000]).collect();
    for _ in 0..2 {
        let (reply, ()) = tokio::join!(get(&gate, "/large", &[]), async {
            let sender = soon("a fetch", streams.recv()).await.unwrap();
            for piece in &pieces {
                sender.send(piece.clone()).await;
            }
        });
        assert!(reply.body == pieces.concat(), "a body that outgrows the cache arrives whole");
    }
}

#[tokio::test]
async fn a_fallback_never_fills_the_cache() {
    let (spare, pod) = (origin("spare"), origin("app"));
    let manifests = shop_manifests(&[], json!({"cache": {}}));
    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "spare", "port": 80}}}, "timeouts": {"readiness": "1ms"}});
    manifests.apply([service("spare"), endpoint_slice("spare", &[spare.address()]), route("shop").spec(fallback)]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(get(&gate, "/", &[FRESH]).await.text(), "spare 1");
    scale(&gate, &manifests, &[&pod]).await;
    assert_eq!(get(&gate, "/", &[FRESH]).await.text(), "app 1");
}

#[tokio::test]
async fn a_fallback_is_not_sent_the_validators_of_the_targets_copy() {
    let (spare, pod) = (origin("spare"), origin("app"));
    let manifests = shop_manifests(&[&pod], json!({"cache": {}, "limits": {"perPod": 1}}));
    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "spare", "port": 80}}}, "timeouts": {"readiness": "1ms"}});
    manifests.apply([service("spare"), endpoint_slice("spare", &[spare.address()]), route("shop").spec(fallback)]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    get(&gate, "/", &[("reply-etag", "\"same\""), ("reply-cache-control", "no-cache")]).await;

    // Behind a busy pod, the request has its validators and is still unsent when the app goes to sleep.
    let busy = Pod::start("busy");
    scale(&gate, &manifests, &[&busy]).await;
    let _occupier = tokio::spawn(gate.get("shop.test", "/wait"));
    busy.wait_requests(1).await;
    let (reply, ()) = tokio::join!(get(&gate, "/", &[]), async {
        gate.wait_in_flight("shop", 2).await;
        scale(&gate, &manifests, &[]).await;
    });
    assert_eq!((reply.status, reply.text()), (200, "spare 1"));
}

#[tokio::test]
async fn a_stale_copy_covers_an_error_and_the_request_timeout_and_the_logs_say_so() {
    let (pod, failing) = (origin("a"), Pod::serve(|_| async { respond(503, "down") }));
    let manifests = shop_manifests(&[&pod], json!({"cache": {}}));
    let gate = Wakegate::interceptor().env("KEDA_HTTP_LOG_REQUESTS", "true").manifests(&manifests).start().await;
    for page in ["/failed", "/late"] {
        get(&gate, page, &[("reply-cache-control", "max-age=0, stale-if-error=600"), ("size", "500000")]).await;
    }

    scale(&gate, &manifests, &[&failing]).await;
    assert_eq!(get(&gate, "/failed", &[]).await.body.len(), 500_000);
    gate.wait_log(&["\"/failed\"", r#""cause":"cache""#]).await;

    manifests.apply([route("shop").spec(json!({"timeouts": {"request": "1s"}}))]);
    scale(&gate, &manifests, &[]).await;
    assert_eq!(get(&gate, "/late", &[]).await.body.len(), 500_000);
    gate.wait_log(&["\"/late\"", r#""cause":"cache""#]).await;
    gate.wait_log(&[r#""cause":"request_timeout""#]).await;
}

#[tokio::test]
async fn a_refresh_outlasts_the_request_timeout() {
    let (old, new) = (origin("old"), origin("new"));
    let (gate, manifests) = shop(&[&old], json!({"cache": {"staleWhileAsleep": "1h"}})).await;
    get(&gate, "/", &[]).await;
    manifests.apply([route("shop").spec(json!({"timeouts": {"request": "500ms"}}))]);
    scale(&gate, &manifests, &[]).await;
    assert_eq!(get(&gate, "/", &[FRESH, ("size", "500000")]).await.text(), "old 1");
    assert_eq!(get(&gate, "/other", &[]).await.status, 504);

    manifests.apply([route("shop")]);
    scale(&gate, &manifests, &[&new]).await;
    gate.wait_idle().await;
    assert_eq!(get(&gate, "/", &[]).await.body.len(), 500_000);
}

#[tokio::test]
async fn a_failed_refresh_is_no_error_of_a_client() {
    let pod = origin("a");
    let manifests = shop_manifests(&[&pod], json!({"cache": {"staleWhileAsleep": "1h"}}));
    manifests.apply([route("shop").spec(json!({"timeouts": {"readiness": "1ms"}}))]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    get(&gate, "/", &[]).await;
    scale(&gate, &manifests, &[]).await;
    assert_eq!(get(&gate, "/", &[]).await.text(), "a 1");
    gate.wait_log(&[r#""cause":"readiness_timeout""#]).await;
    assert_eq!(gate.metrics().await.count("wakegate_proxy_errors_total", &[]), 0);
}
