//! Past each limit a client is turned away at once, and others are unharmed.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http::{Request, Response};
use tokio::net::TcpStream;

use crate::rig::{Wire, each_pairing};
use crate::shop::{HOST, Shop, assert_own_reply};
use crate::support::{Call, Connection, Pod, RawClient, Wakegate, eventually, fetch, full, workload};

const GET: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n";

fn with_fields(count: usize, size: usize) -> Call {
    let value = "v".repeat(size);
    let add = |call: Call, n| call.header(&format!("x-{n}"), &value);
    (0..count).fold(Call::get(HOST, "/"), add)
}

#[tokio::test]
async fn heads_of_64_kib_pass_both_ways() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let pod = rig.pod().serve(async |request| {
            let mut response = Response::new(full(""));
            *response.headers_mut() = request.headers().clone();
            response
        });
        rig.shop.scale(&[pod.address()]).await;
        let mut client = rig.connect().await;
        for (count, size) in [(1, 64 << 10), (64, 1 << 10), (200, 1)] {
            let reply = client.send(with_fields(count, size)).await;
            assert_eq!(reply.status, 200, "{count} fields of {size}");
            let last = reply.header(&format!("x-{}", count - 1));
            assert_eq!(last.map(str::len), Some(size));
        }
    })
    .await;
}

/// Browsers send each cookie as a field of its own over HTTP/2.
#[tokio::test]
async fn twenty_kilobytes_of_small_cookies_pass_over_http2() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let cookies: Vec<String> = (0..180).map(|n| format!("c{n}={n:0>110}")).collect();
    let add = |call: Call, cookie: &String| call.header("cookie", cookie);
    let call = cookies.iter().fold(Call::get(HOST, "/"), add);
    let reply = Connection::h2c(shop.proxy()).await.send(call).await;
    assert_eq!(reply.status, 200);
    let joined = cookies.join("; ");
    assert_eq!(pod.last_request().header("cookie"), Some(&*joined));
}

#[tokio::test]
async fn larger_heads_get_431() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    for (count, size) in [(1, 100 << 10), (50, 2 << 10), (257, 1)] {
        let field = format!("X: {}\r\n", "v".repeat(size));
        let request = GET.replace("\r\n\r\n", &format!("\r\n{}\r\n", field.repeat(count)));
        let mut client = RawClient::send(shop.proxy(), request).await;
        assert_eq!(client.read_status().await, 431, "{count} of {size}");

        let mut client = Connection::h2c(shop.proxy()).await;
        let reply = client.send(with_fields(count, size)).await;
        assert_eq!(reply.status, 431, "{count} of {size} over HTTP/2");
    }
    assert!(pod.requests().is_empty());
    assert_eq!(shop.visit("/").await.text(), "a");
}

#[tokio::test]
async fn slow_heads_get_408_while_an_idle_connection_is_left_alone() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("WAKEGATE_HEADER_TIMEOUT", "500ms")]).await;
    let mut idle = RawClient::send(shop.proxy(), GET).await;
    idle.read_until("\r\n\r\na").await;
    let mut idle_http2 = Connection::h2c(shop.proxy()).await;
    idle_http2.send(Call::get(HOST, "/")).await;

    let mut stalled = RawClient::send(shop.proxy(), &GET[..20]).await;
    assert_eq!(stalled.read_status().await, 408);
    stalled.read_to_end().await;

    // A trickle of bytes does not extend the time.
    let mut trickling = RawClient::send(shop.proxy(), "GET / HTTP/1.1\r\nX: ").await;
    eventually("an answer to the trickle", async || {
        trickling.write("x").await;
        trickling.stream.try_read(&mut [0]).is_ok()
    })
    .await;

    assert_eq!(idle_http2.send(Call::get(HOST, "/")).await.text(), "a");
    idle.write(GET).await;
    idle.read_until("\r\n\r\na").await;
    idle.write(&GET[..20]).await;
    assert_eq!(idle.read_status().await, 408);
}

#[tokio::test]
async fn idle_connections_close_after_the_idle_timeout_but_busy_ones_do_not() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("WAKEGATE_IDLE_TIMEOUT", "1s")]).await;
    let busy = shop.begin(Call::get(HOST, "/wait")).await;
    let mut http2 = Connection::h2c(shop.proxy()).await;
    http2.send(Call::get(HOST, "/")).await;
    let mut http1 = RawClient::send(shop.proxy(), GET).await;
    assert!(http1.read_to_end().await.ends_with("\r\n\r\na"));
    eventually("the HTTP/2 close", async || http2.is_closed()).await;
    pod.release();
    assert_eq!(busy.await.unwrap().text(), "a");
}

#[tokio::test]
async fn connections_past_the_limit_get_503_until_one_closes() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("WAKEGATE_MAX_CONNECTIONS", "8")]).await;
    let mut busy = Vec::new();
    for _ in 0..8 {
        busy.push(shop.begin(Call::get(HOST, "/wait")).await);
    }
    assert_own_reply(&shop.visit("/").await, 503);
    assert_eq!(fetch(shop.admin(), "/readyz").await.status, 200);
    pod.release();
    for reply in join_all(busy).await {
        assert_eq!(reply.unwrap().text(), "a");
    }
    eventually("room again", async || shop.visit("/").await.status == 200).await;
}

#[tokio::test]
async fn a_crowd_on_one_cold_route_starves_neither_warm_routes_nor_another_wake() {
    let pod = Pod::start("a");
    let launch = Wakegate::interceptor().env("WAKEGATE_MAX_HELD_REQUESTS", "20");
    let shop = Shop::beside_warm(&pod, launch).await;
    shop.apply(workload("cart", &[])).await;
    let mut crowd: FuturesUnordered<_> = (0..60).map(|_| tokio::spawn(shop.visit("/"))).collect();
    for _ in 0..40 {
        let reply = crowd.next().await.unwrap().unwrap();
        assert_own_reply(&reply, 503);
        assert!(reply.header("retry-after").is_some());
    }
    assert_eq!(shop.get("warm.test", "/").await.text(), "a");
    // Held or refused, the other cold route's demand must be seen.
    let _cart = tokio::spawn(shop.get("cart.test", "/"));
    eventually("demand for the cart", async || shop.queue().await["default/cart"]["RequestCount"] == 1).await;

    shop.scale(&[pod.address()]).await;
    let replies = join_all(crowd).await;
    let served = replies.iter().flatten().filter(|reply| reply.status == 200);
    assert!(served.count() >= 10);
    shop.wait_in_flight("shop", 0).await;
}

#[tokio::test]
async fn the_open_file_limit_bounds_a_crowd_and_leaves_room_to_serve_it() {
    let pod = Pod::start("a");
    let shop = Shop::beside_warm(&pod, Wakegate::interceptor().open_files(256)).await;
    let mut crowd = Vec::new();
    for arrived in 1..=300 {
        crowd.push(RawClient::send(shop.proxy(), GET.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n")).await);
        if arrived % 20 == 0 {
            assert_eq!(shop.get("warm.test", "/").await.text(), "a");
        }
    }
    shop.scale(&[pod.address()]).await;
    let statuses = join_all(crowd.iter_mut().map(RawClient::read_status)).await;
    assert!(statuses.contains(&200) && statuses.contains(&503));
    assert!(statuses.iter().all(|status| [200, 503].contains(status)));
    shop.wait_idle().await;
}

#[tokio::test]
async fn running_out_of_descriptors_does_not_end_the_accept_loop() {
    let pod = Pod::start("a");
    let launch = Wakegate::interceptor().open_files(64);
    let shop = Shop::beside_warm(&pod, launch.env("WAKEGATE_MAX_CONNECTIONS", "1000")).await;
    let crowd = join_all((0..100).map(|_| RawClient::connect(shop.proxy()))).await;
    eventually("every descriptor to be taken", async || shop.open_files() >= 63).await;
    drop(crowd);
    assert_eq!(shop.get("warm.test", "/").await.text(), "a");
}

#[tokio::test]
async fn http2_streams_are_bounded_and_a_storm_of_resets_leaves_nothing_behind() {
    let pod = Pod::start("a");
    let shop = Shop::beside_warm(&pod, Wakegate::interceptor()).await;
    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    let connection = tokio::spawn(connection);
    let get = |host| Request::get(format!("http://{host}/")).body(()).unwrap();
    let (response, _) = client.send_request(get("warm.test"), true).unwrap();
    assert_eq!(response.await.unwrap().status(), 200);
    assert!((100..=1000).contains(&client.current_max_send_streams()));

    for _ in 0..2000 {
        let Ok(ready) = client.ready().await else {
            break;
        };
        client = ready;
        if let Ok((_, mut stream)) = client.send_request(get(HOST), false) {
            tokio::task::yield_now().await;
            stream.send_reset(h2::Reason::CANCEL);
        }
    }
    assert_eq!(shop.get("warm.test", "/").await.text(), "a");
    connection.abort();
    shop.wait_idle().await;
}

#[tokio::test]
async fn pauses_in_a_head_in_a_body_and_between_requests_do_no_harm() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let post = "POST /echo HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 4\r\n\r\nbody";
    let mut paused = Vec::new();
    for at in [0, 1, 5, 21, 22, post.len() - 5, post.len() - 4, post.len() - 2] {
        let mut client = RawClient::send(shop.proxy(), post).await;
        client.read_until("body").await;
        client.write(&post[..at]).await;
        paused.push((client, &post[at..]));
    }
    // Long enough for the proxy to take back the buffers of a quiet connection.
    shop.let_time_pass("2500ms").await;
    for (mut client, rest) in paused {
        client.write(rest).await;
        assert_eq!(client.read_status().await, 200, "{rest:?}");
        client.read_until("body").await;
    }
}
