//! What `/queue` and the metrics say about traffic.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::shop::{HOST, Shop};
use crate::support::{
    Call, Connection, Metrics, Object, Pod, RawClient, eventually, fetch, next_data, noise, read_head, route, soon,
};

const PULSE: Duration = Duration::from_secs(1);

fn rate_window(window: &str, granularity: &str) -> Value {
    let rate = json!({"targetValue": 10, "window": window, "granularity": granularity});
    json!({"scalingMetric": {"concurrency": null, "requestRate": rate}})
}

async fn rate(shop: &Shop) -> f64 {
    shop.counts().await["RPS"].as_f64().unwrap()
}

#[tokio::test]
async fn the_queue_lists_every_route_in_the_form_that_stock_scalers_read() {
    let shop = Shop::with_objects([route("shop"), route("cart").in_namespace("other")]).await;
    let reply = fetch(shop.admin(), "/queue").await;
    assert_eq!(reply.header("content-type"), Some("application/json"));
    let queue = reply.json();
    let routes = queue.as_object().unwrap();
    assert_eq!(routes.len(), 2, "{queue}");
    for key in ["default/shop", "other/cart"] {
        assert_eq!(routes[key]["Concurrency"].as_u64(), Some(0));
        assert_eq!(routes[key]["RequestCount"].as_u64(), Some(0));
        assert_eq!(routes[key]["RPS"].as_f64(), Some(0.0));
    }
}

#[tokio::test]
async fn counts_survive_edits_and_a_deleted_route_goes_after_its_last_request() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    shop.visit("/").await;
    shop.wait_idle().await;
    let running = shop.begin(Call::get(HOST, "/wait")).await;

    let edit = json!({"rules": [{"hosts": ["renamed.test"]}]});
    shop.apply([route("shop").spec(edit)]).await;
    let counts = shop.counts().await;
    assert_eq!(counts["Concurrency"], 1);
    assert_eq!(counts["RequestCount"], 2);
    assert!(rate(&shop).await > 0.0);

    shop.manifests.delete(&route("shop"));
    shop.apply([]).await;
    assert!(shop.counts().await.is_null());
    assert_eq!(shop.in_flight("shop").await, 1);
    pod.release();
    assert_eq!(running.await.unwrap().text(), "a");
    eventually("the route's series to go", async || !shop.metrics().await.text.contains("route_name=\"shop\"")).await;
}

#[tokio::test]
async fn a_quick_request_shows_for_a_second_but_not_in_the_gauge() {
    let pod = Pod::start("a");
    let placeholder = json!({"coldStart": {"placeholder": {"response": {}}}});
    for shop in [Shop::start(&[pod.address()]).await, Shop::with_route(&[], placeholder).await] {
        let began = Instant::now();
        shop.visit("/").await;
        shop.wait_idle().await;
        eventually("the pulse to end", async || shop.counts().await["Concurrency"] == 0).await;
        // The proxy may read a coarse clock.
        assert!(began.elapsed() >= PULSE.mul_f32(0.95));
    }
}

#[tokio::test]
async fn an_awake_route_pulses_seldom_and_a_setting_turns_the_pulse_off() {
    let pod = Pod::start("a");
    let off = Shop::with_env(&[pod.address()], &[("WAKEGATE_ACTIVITY_PULSE", "false")]).await;
    off.visit("/").await;
    off.wait_idle().await;
    assert_eq!(off.counts().await["Concurrency"], 0);

    // With a pulse for each request, steady traffic would never read 0.
    let on = Shop::start(&[pod.address()]).await;
    eventually("a reading of 0 just after a request", async || {
        on.visit("/").await;
        on.counts().await["Concurrency"] == 0
    })
    .await;
}

#[tokio::test]
async fn the_rate_is_per_second_at_any_granularity() {
    let pod = Pod::start("a");
    for granularity in ["100ms", "1s", "2s"] {
        let shop = Shop::with_route(&[pod.address()], rate_window("1m", granularity)).await;
        let mut client = Connection::http1(shop.proxy()).await;
        let began = Instant::now();
        for _ in 0..20 {
            client.send(Call::get(HOST, "/")).await;
        }
        let queued = rate(&shop).await;
        let metrics = shop.metrics().await;
        let scraped = metrics.value("wakegate_route_requests_per_second", &[]);
        // Averaged over the time since traffic began, which is at least a second.
        let longest = began.elapsed().as_secs_f64().max(1.0);
        for rate in [queued, scraped.unwrap()] {
            let plausible = 19.0 / longest..=20.001;
            assert!(plausible.contains(&rate), "{rate} at {granularity}");
        }
    }
}

#[tokio::test]
async fn the_rate_returns_to_zero_when_the_window_has_passed() {
    let pod = Pod::start("a");
    let shop = Shop::with_route(&[pod.address()], rate_window("1s", "100ms")).await;
    let began = Instant::now();
    shop.visit("/").await;
    eventually("a rate of 0", async || rate(&shop).await == 0.0).await;
    assert!(began.elapsed() >= Duration::from_millis(850));
    assert_eq!(shop.counts().await["RequestCount"], 1);
}

#[tokio::test]
async fn metrics_have_the_add_ons_names_on_both_ports() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    shop.visit("/").await;
    shop.send(Call::new("BREW", HOST, "/")).await;
    shop.get("unknown.test", "/").await;
    shop.wait_recorded("200", 2).await;

    for metrics in [shop.metrics().await, Metrics::scrape(shop.admin()).await] {
        for (name, namespace, method, code) in
            [("shop", "default", "GET", "200"), ("shop", "default", "_OTHER", "200"), ("", "", "GET", "404")]
        {
            let mut labels =
                vec![("route_name", name), ("route_namespace", namespace), ("method", method), ("code", code)];
            let count = |family, labels: &[_]| metrics.count(family, labels);
            assert_eq!(count("interceptor_request_count_total", &labels), 1);
            let timed = count("interceptor_request_duration_seconds_count", &labels);
            assert_eq!(timed, 1);
            labels.push(("le", "300"));
            let bucket = count("interceptor_request_duration_seconds_bucket", &labels);
            assert_eq!(bucket, 1);
        }
    }
}

#[tokio::test]
async fn distinct_paths_hosts_and_agents_add_neither_series_nor_memory() {
    let pod = Pod::builder().forgetful().start("a");
    let wildcard = json!({"rules": [{"hosts": ["*.test"]}]});
    let shop = Shop::with_route(&[pod.address()], wildcard).await;
    let mut client = Connection::http1(shop.proxy()).await;
    let padding = "x".repeat(2000);
    let mut after = async |numbers: std::ops::Range<u32>| {
        for n in numbers {
            let host = format!("h{n}.{}", if n % 2 == 0 { "test" } else { "example" });
            let call = Call::get(&host, &format!("/{n}/{padding}"));
            let agent = format!("{n}/{padding}");
            client.send(call.header("user-agent", &agent)).await;
        }
        shop.wait_idle().await;
        (shop.metrics().await.series(), shop.memory_kib("RssAnon"))
    };
    let (series, memory) = after(0..200).await;
    let (later_series, later_memory) = after(200..1400).await;
    assert_eq!(later_series, series);
    // Keeping each path would take 2.4 MB.
    assert!(later_memory < memory + 1024, "{memory} to {later_memory}");
}

#[tokio::test]
async fn a_client_that_leaves_while_held_is_recorded_as_499() {
    let shop = Shop::start(&[]).await;
    let post = |length| format!("POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n\r\n");
    let requests = [
        format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n"),
        post(5) + "whole",
        post(1000) + "a part",
        // More than the proxy reads ahead, and little enough for the close to get through.
        post(1 << 20) + &"x".repeat(48 << 10),
    ];
    for (left, request) in (1..).zip(requests) {
        let client = RawClient::send(shop.proxy(), request).await;
        shop.wait_in_flight("shop", 1).await;
        drop(client);
        shop.wait_recorded("499", left).await;
        shop.wait_idle().await;
    }

    let mut http2 = Connection::h2c(shop.proxy()).await;
    tokio::select! {
        reply = http2.send(Call::post(HOST, "/", noise(4 << 20))) => panic!("{reply:?}"),
        () = shop.wait_in_flight("shop", 1) => {}
    }
    shop.wait_recorded("499", 5).await;
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_client_that_leaves_before_or_during_the_response_frees_the_backend_too() {
    let pod = Pod::raw(async |mut stream| {
        if read_head(&mut stream).await.unwrap().contains("/begun") {
            let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n";
            stream.write_all(start.as_bytes()).await.unwrap();
        }
        soon("the proxy to hang up", read_head(&mut stream)).await;
    });
    let shop = Shop::start(&[pod.address()]).await;

    let waiting = shop.begin(Call::get(HOST, "/")).await;
    eventually("the dial", async || pod.open_connections() == 1).await;
    waiting.abort();
    shop.wait_recorded("499", 1).await;

    for (left, http2) in [(2, false), (3, true)] {
        let mut client = Connection::plain(shop.proxy(), http2).await.unwrap();
        let mut response = client.open(Call::get(HOST, "/begun")).await.unwrap();
        assert_eq!(next_data(response.body_mut()).await.unwrap(), "x");
        assert_eq!(shop.in_flight("shop").await, 1);
        drop(response);
        shop.wait_recorded("499", left).await;
    }
    shop.wait_idle().await;
    eventually("the backend's connections to close", async || pod.open_connections() == 0).await;
}
