//! Traffic of every kind through a link that works.

use std::io::ErrorKind;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use http::Version;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use super::pair::{COUNTS, Pair, assert_echoes, pods};
use crate::sockets::{echo, read_all, reset};
use crate::support::{
    Call, Connection, EAST, Launch, Object, Pod, RawClient, Wakegate, endpoint_slice, eventually, export, fetch, noise,
    read_head, route, service, soon, workload,
};

#[tokio::test]
async fn a_request_wakes_the_app_and_neither_checks_nor_an_idle_link_count() {
    let pair = Pair::start(&[]).await;
    let counts = pair.west.queue().await["default/service:shop"].take();
    assert_eq!((&counts["Concurrency"], &counts["RequestCount"]), (&json!(0), &json!(0)));
    assert_eq!(fetch(pair.west.admin(), "/status.json").await.json()["routes"][0]["wakes"], json!([]));

    let (pod, mut client) = (Pod::start("shop"), Connection::http1(pair.http).await);
    let (reply, ()) = tokio::join!(client.send(Call::post("shop.default", "/cart", "order")), async {
        pair.west.wait_in_flight(COUNTS, 1).await;
        pair.west_objects.apply([pods(&[pod.address()])]);
    });
    assert_eq!((reply.status, reply.text(), reply.header("x-keda-http-cold-start")), (200, "shop", Some("true")));
    assert_eq!((&*pod.last_request().host, &*pod.last_request().target), ("shop.default", "/cart"));

    // The client's connection and the tunnel stay open, and the next request uses both again.
    pair.west.wait_idle().await;
    assert_eq!(client.send(Call::get("shop", "/")).await.header("x-keda-http-cold-start"), Some("false"));
    assert_eq!(pair.west.metrics().await.count("wakegate_peer_tunnels_total", &[("result", "opened")]), 1);
    assert_eq!(pair.east.metrics().await.count("wakegate_remote_service_up", &[("object_name", "shop")]), 1);
}

#[tokio::test]
async fn a_held_caller_that_leaves_stops_counting_in_the_other_cluster() {
    let pair = Pair::start(&[]).await;
    let upload = RawClient::send(pair.http, "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 9\r\n\r\nhalf").await;
    let (request, raw) =
        (RawClient::send(pair.http, "GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await, pair.connect().await);
    pair.west.wait_in_flight(COUNTS, 3).await;
    drop((upload, request));
    reset(raw);
    pair.west.wait_idle().await;
    pair.east.wait_idle().await;
}

#[tokio::test]
async fn a_route_and_a_fallback_can_lead_to_an_imported_service() {
    let pod = Pod::start("far");
    let pair = Pair::start(&[pod.address()]).await;
    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "shop", "port": 80}}}, "timeouts": {"readiness": "10ms"}});
    pair.east_objects.apply([
        route("shop"),
        service("near"),
        endpoint_slice("near", &[]),
        route("near").spec(fallback),
    ]);
    pair.east.wait_route("default/near").await;
    for host in ["shop.test", "near.test"] {
        assert_eq!(pair.east.get(host, "/").await.text(), "far", "{host}");
    }

    let explained = Wakegate::command(["explain", "shop.test"]).manifests(&pair.east_objects).run().await.success();
    assert!(explained.contains("forwarded to default/shop:80 in another cluster"), "{explained}");
    assert!(fetch(pair.east.admin(), "/status.json").await.text().contains("default/shop:80 in another cluster"));
}

#[tokio::test]
async fn the_importers_timeouts_do_not_count_a_wake() {
    let short =
        |launch: Launch| launch.env("WAKEGATE_STALL_TIMEOUT", "2s").env("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "2s");
    let (pair, pod) = (Pair::launch(&[], short).await, Pod::start("shop"));
    let clock = route("clock").spec(json!({"timeouts": {"readiness": "3s"}}));
    pair.east_objects.apply([service("clock"), endpoint_slice("clock", &[]), clock]);
    pair.east.wait_route("default/clock").await;
    let sent = noise(12 << 20);
    let mut raw = pair.connect().await;
    let head = format!("POST / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", sent.len());
    let (upload, bodiless, over_raw, ()) = tokio::join!(
        Call::post("shop", "/", sent.clone()).send(pair.http),
        pair.get("/"),
        async {
            raw.write_all(&[head.as_bytes(), &sent].concat()).await.unwrap();
            read_all(&mut raw).await.0
        },
        async {
            pair.west.wait_in_flight(COUNTS, 3).await;
            assert_eq!(pair.east.get("clock.test", "/").await.status, 504);
            pair.west_objects.apply([pods(&[pod.address()])]);
        },
    );
    assert_eq!((upload.status, bodiless.status), (200, 200));
    assert!(over_raw.starts_with(b"HTTP/1.1 200"));
}

#[tokio::test]
async fn a_route_to_a_raw_port_keeps_its_timeout_and_lets_the_app_sleep() {
    let pod = Pod::start("shop");
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "2s")).await;
    pair.east_objects.apply([route("shop").spec(json!({"target": {"port": 5432}}))]);
    pair.east.wait_route("default/shop").await;
    assert_eq!(pair.east.get("shop.test", "/wait").await.status, 504);
    pod.release();
    assert_eq!(pair.east.get("shop.test", "/").await.status, 200);
    pair.west.wait_idle().await;
}

#[tokio::test]
async fn a_peers_request_keeps_the_routes_in_front_of_the_service_active() {
    let pair = Pair::start(&[]).await;
    let [_, _, front] = <[_; 3]>::try_from(workload("shop", &[])).unwrap();
    pair.west_objects.apply([front]);
    pair.west.wait_route("default/shop").await;
    assert_eq!(pair.west.queue().await["default/shop"]["Concurrency"], 0);
    let _held = pair.connect().await;
    eventually("the route to be active", async || pair.west.queue().await["default/shop"]["Concurrency"] == 1).await;
}

#[tokio::test]
async fn large_bodies_pass_over_both_versions_of_http_with_and_without_spare_memory() {
    for limit in ["1Gi", "1Mi"] {
        let pod = Pod::start("shop");
        let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_MEMORY_LIMIT", limit)).await;
        let sent = noise(6 << 20);
        for (mut client, version) in [
            (Connection::http1(pair.http).await, Version::HTTP_11),
            (Connection::h2c(pair.grpc).await, Version::HTTP_2),
        ] {
            let reply = client.send(Call::post("shop", "/echo", sent.clone())).await;
            assert!(reply.body == sent, "{limit}, {version:?}: {} with {} bytes", reply.status, reply.body.len());
            assert_eq!(pod.last_request().version, version);
        }
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_has_ended_is_not_lost() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        stream.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await.unwrap();
    });
    let pair = Pair::start(&[pod.address()]).await;
    let mut client =
        RawClient::send(pair.http, "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 99999999\r\n\r\n").await;
    client.write(noise(50_000)).await;
    assert_eq!(client.read_status().await, 413);
}

#[tokio::test]
async fn a_websocket_passes() {
    let pod = Pod::raw(async |stream| {
        let (to, from) = tokio_tungstenite::accept_async(stream).await.unwrap().split();
        let _ = from.forward(to).await;
    });
    let pair = Pair::start(&[pod.address()]).await;
    let stream = TcpStream::connect(pair.http).await.unwrap();
    let (mut socket, _) = soon("the upgrade", tokio_tungstenite::client_async("ws://shop/", stream)).await.unwrap();
    socket.send(Message::text("hello")).await.unwrap();
    assert_eq!(soon("the echo", socket.next()).await.unwrap().unwrap(), Message::text("hello"));
    assert_eq!(pair.west.in_flight(COUNTS).await, 1);
    drop(socket);
    pair.west.wait_idle().await;
}

#[tokio::test]
async fn raw_bytes_pass_untouched_and_each_half_closes_by_itself() {
    let (pair, pod) = (Pair::start(&[]).await, echo());
    let (mut client, sent) = (pair.connect().await, noise(12 << 20));
    let (mut from, mut to) = client.split();
    let mut received = Vec::new();
    let ((), read, ()) = tokio::join!(
        async {
            to.write_all(&sent).await.unwrap();
            to.shutdown().await.unwrap();
        },
        soon("the echo", from.read_to_end(&mut received)),
        async {
            pair.west.wait_in_flight(COUNTS, 1).await;
            pair.west_objects.apply([pods(&[pod.address()])]);
        },
    );
    assert!(read.is_ok() && received == sent, "{read:?} after {} bytes", received.len());
    pair.west.wait_idle().await;
    pair.east.wait_idle().await;
}

#[tokio::test]
async fn a_reset_is_passed_on_as_a_reset_in_either_direction() {
    let (sender, mut accepted) = mpsc::unbounded_channel();
    let pod = Pod::raw(move |stream| std::future::ready(_ = sender.send(stream)));
    let pair = Pair::start(&[pod.address()]).await;
    for client_resets in [true, false] {
        let (client, server) = (pair.connect().await, soon("the pod's side", accepted.recv()).await.unwrap());
        let (mut one, mut other) = if client_resets { (client, server) } else { (server, client) };
        one.write_all(b"last words").await.unwrap();
        other.read_exact(&mut [0; 10]).await.unwrap();
        reset(one);
        assert_eq!(read_all(&mut other).await.1, Some(ErrorKind::ConnectionReset), "{client_resets}");
    }
}

#[tokio::test]
async fn more_connections_than_one_link_carries_all_pass_beside_one_that_is_stuck() {
    let pod = echo();
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_WORKERS", "1")).await;
    let (mut stuck, chunk) = (pair.connect().await, noise(1 << 20));
    // It never reads its echo, so every window and buffer on its way fills up.
    let _writer = tokio::spawn(async move { while stuck.write_all(&chunk).await.is_ok() {} });
    let mut sessions = join_all((0..300).map(|_| pair.session())).await;
    join_all(sessions.iter_mut().map(assert_echoes)).await;
    assert_eq!(pair.west.in_flight(COUNTS).await, 301);
    // One connection is for the checks.
    assert_eq!(pair.wire.connections(), 3);
}

#[tokio::test]
async fn the_exporters_limits_and_dont_wake_apply_to_a_peer() {
    let pair = Pair::start(&[]).await;
    let sections =
        json!({"limits": {"maxQueued": 1}, "dontWake": [{"pathPrefix": "/health", "response": {"statusCode": 204}}]});
    pair.west_objects.apply([export("shop", EAST).spec(sections)]);
    eventually("the policy", async || fetch(pair.west.admin(), "/status.json").await.text().contains("dontWake")).await;
    assert_eq!(pair.get("/health").await.status, 204);
    let _held = pair.connect().await;
    pair.west.wait_in_flight(COUNTS, 1).await;
    let refused = pair.get("/").await;
    assert_eq!((refused.status, refused.text()), (503, "too many requests are waiting for this app\n"));
}
