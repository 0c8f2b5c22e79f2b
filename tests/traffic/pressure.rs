//! When the process is full, no route starves another and a slow stream slows only itself.

use std::future::{pending, ready};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::shop::{HOST, Shop, assert_own_reply, shop};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, Reply, Wakegate, body_channel, endpoint_slice, eventually, next_data,
    respond, service, soon, workload,
};

async fn limited(memory: &str, objects: impl IntoIterator<Item = Value>) -> Shop {
    Shop::launch(Wakegate::interceptor().env("WAKEGATE_MEMORY_LIMIT", memory).env("WAKEGATE_WORKERS", "1"), objects)
        .await
}

fn h2c_shop(pods: &[std::net::SocketAddr]) -> Vec<Value> {
    let mut objects = shop(pods, json!({}));
    objects[0] = service("shop").app_protocol("kubernetes.io/h2c");
    objects
}

/// Sends requests to a route, fifty at a time, until one is refused. Returns those that are still waiting.
async fn fill(shop: &Shop, route: &str) -> Vec<JoinHandle<Reply>> {
    let mut crowd: Vec<JoinHandle<Reply>> = Vec::new();
    while !crowd.iter().any(JoinHandle::is_finished) {
        assert!(crowd.len() < 5000, "the process never filled up");
        let (host, proxy) = (format!("{route}.test"), shop.proxy());
        crowd.extend((0..50).map(|_| tokio::spawn(Call::get(&host, "/wait").send(proxy))));
        eventually("each request to be taken or refused", async || {
            let refused = crowd.iter().filter(|request| request.is_finished()).count() as u64;
            refused + shop.in_flight(route).await == crowd.len() as u64
        })
        .await;
    }
    crowd.retain(|request| !request.is_finished());
    crowd
}

#[tokio::test]
async fn a_route_whose_pod_hangs_gives_way_to_one_that_is_under_its_share() {
    let (hanging, warm) = (Pod::serve(|_| pending()), Pod::start("warm"));
    let shop =
        limited("32Mi", [shop(&[hanging.address()], json!({})), workload("warm", &[warm.address()])].concat()).await;
    let hog = fill(&shop, "shop").await;
    assert!(hog.len() > 100, "one route may use all that is free, but had only {}", hog.len());

    // This is far more than the reserve holds, and less than half of what there is.
    let share = hog.len() / 3;
    let mut neighbours = Vec::new();
    for count in 1..=share {
        neighbours.push(tokio::spawn(shop.get("warm.test", "/wait")));
        warm.wait_requests(count).await;
    }
    warm.release();
    assert!(join_all(neighbours).await.iter().all(|reply| reply.as_ref().unwrap().text() == "warm"));
    let evicted: Vec<_> = hog.into_iter().filter(JoinHandle::is_finished).collect();
    assert!((1..=2 * share).contains(&evicted.len()), "{} were evicted for {share}", evicted.len());
    for reply in join_all(evicted).await {
        assert_own_reply(&reply.unwrap(), 503);
    }
}

#[tokio::test]
async fn places_for_held_requests_are_shared_by_namespace_and_then_by_route() {
    let other = workload("other", &[]).into_iter().map(|object| object.in_namespace("b"));
    let objects = ["one", "two", "three"].iter().flat_map(|name| workload(name, &[])).chain(other);
    let shop = Shop::launch(Wakegate::interceptor().env("WAKEGATE_MAX_HELD_REQUESTS", "12"), objects).await;
    let mut sent = Vec::new();
    for (route, expected) in
        [("one", [12, 0, 0, 0]), ("two", [6, 6, 0, 0]), ("three", [4, 4, 4, 0]), ("other", [2, 2, 2, 6])]
    {
        for _ in 0..13 {
            sent.push(tokio::spawn(shop.get(&format!("{route}.test"), "/")));
            eventually("the request to be held or refused", async || {
                let held = shop.metrics().await.count("wakegate_route_held_requests", &[]);
                sent.iter().filter(|request| !request.is_finished()).count() as u64 == held
            })
            .await;
        }
        assert_eq!(join_all(["one", "two", "three", "other"].map(|name| shop.in_flight(name))).await, expected);
    }
    for reply in join_all(sent.into_iter().filter(JoinHandle::is_finished)).await {
        assert_eq!(reply.unwrap().header("retry-after"), Some("1"));
    }
}

#[tokio::test]
async fn a_crowd_that_wakes_is_served_in_full_and_its_neighbour_meanwhile() {
    let (slow, warm) = (Pod::start("slow"), Pod::start("warm"));
    let shop = limited("32Mi", [shop(&[], json!({})), workload("warm", &[warm.address()])].concat()).await;
    let crowd = fill(&shop, "shop").await;
    shop.scale(&[slow.address()]).await;
    slow.wait_requests(20).await;
    for _ in 0..50 {
        assert_eq!(shop.get("warm.test", "/").await.text(), "warm");
    }
    slow.release();
    assert!(join_all(crowd).await.iter().all(|reply| reply.as_ref().unwrap().text() == "slow"));
}

#[tokio::test]
async fn a_newcomer_does_not_pass_the_requests_that_were_held() {
    let pod = Pod::start("a");
    let shop = Shop::with_one_worker(&[]).await;
    let held: Vec<_> = (0..300).map(|_| tokio::spawn(shop.visit("/wait"))).collect();
    shop.wait_in_flight("shop", 300).await;
    shop.manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    pod.wait_requests(1).await;
    assert_eq!(shop.visit("/newcomer").await.status, 200);
    // It may overtake the few that were released with it, and are still connecting.
    let place = pod.requests().iter().position(|request| request.target == "/newcomer").unwrap();
    assert!(place > 250, "it was number {place}");
    pod.release();
    join_all(held).await;
}

#[tokio::test]
async fn a_64mi_pod_carries_a_thousand_idle_connections_and_as_many_idle_streams() {
    let pod = Pod::builder().forgetful().start("a");
    let shop = limited("64Mi", h2c_shop(&[pod.address()])).await;
    let (mut connections, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..1000 {
        let mut connection = Connection::h2c(shop.proxy()).await;
        assert_eq!(connection.send(Call::get(HOST, "/")).await.status, 200);
        connections.push(connection);
    }
    for number in 0..1000 {
        let (sender, body) = body_channel();
        let call = Call::new("POST", HOST, "/echo").header("content-type", "application/grpc").body(body);
        streams.push((sender, connections[number % 10].open(call).await.unwrap()));
    }
    assert_eq!(shop.visit("/").await.text(), "a");
    assert!(!connections.iter().any(Connection::is_closed));
    for (sender, response) in &mut streams {
        assert!(sender.send("ping").await);
        assert_eq!(next_data(response.body_mut()).await.unwrap(), "ping");
    }
}

#[tokio::test]
async fn idle_connections_are_closed_before_a_request_is_refused() {
    let pod = Pod::start("a");
    let shop = limited("32Mi", shop(&[pod.address()], json!({}))).await;
    let mut idle: Vec<Connection> = Vec::new();
    while !idle.iter().any(Connection::is_closed) {
        assert!(idle.len() < 5000, "the process never filled up");
        for _ in 0..100 {
            let mut connection = Connection::h2c(shop.proxy()).await;
            assert_eq!(connection.send(Call::get(HOST, "/")).await.status, 200, "with {} connections", idle.len());
            idle.push(connection);
        }
        shop.let_time_pass("400ms").await;
    }
    assert!(idle[..100].iter().any(Connection::is_closed), "the oldest go first");
    assert!(!idle[idle.len() - 100..].iter().any(Connection::is_closed));
}

#[tokio::test]
async fn slow_readers_of_small_messages_do_not_cut_a_stream_beside_them() {
    let pod = Pod::serve(|request| {
        let (sender, feed) = body_channel();
        if request.uri().path() == "/echo" {
            return ready(Response::new(request.into_body().map_err(std::io::Error::other).boxed_unsync()));
        }
        tokio::spawn(async move { while sender.send(Bytes::from_static(&[7; 20])).await {} });
        ready(Response::new(feed))
    });
    let shop = limited("64Mi", h2c_shop(&[pod.address()])).await;
    let (sender, body) = body_channel();
    let mut quiet =
        Connection::h2c(shop.proxy()).await.open(Call::new("POST", HOST, "/echo").body(body)).await.unwrap();

    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let (mut client, connection) =
        h2::client::Builder::new().initial_window_size(20).handshake::<_, Bytes>(stream).await.unwrap();
    tokio::spawn(connection);
    let get = |_| client.send_request(Request::get("http://shop.test/").body(()).unwrap(), true).unwrap().0;
    let mut slow = join_all((0..60).map(get)).await;
    eventually("every slow stream's window to be full", async || {
        shop.metrics().await.count("wakegate_memory_budget_bytes", &[("part", "process")]) > 60 * 40_000
    })
    .await;

    assert!(sender.send("still here").await);
    assert_eq!(next_data(quiet.body_mut()).await.unwrap(), "still here");
    assert_eq!(soon("a message", slow[0].as_mut().unwrap().body_mut().data()).await.unwrap().unwrap()[0], 7);
    assert_eq!(pod.connections(), 1);
}

#[tokio::test]
async fn held_uploads_of_many_small_messages_all_arrive() {
    let pod = Pod::serve(async |request| {
        respond(200, request.into_body().collect().await.unwrap().to_bytes().len().to_string())
    });
    let shop = limited("64Mi", h2c_shop(&[])).await;
    let channel = Connection::h2c(shop.proxy()).await;
    let mut calls = Vec::new();
    for _ in 0..16 {
        let ((sender, body), mut stream) = (body_channel(), channel.share());
        calls.push(tokio::spawn(async move { stream.send(Call::new("POST", HOST, "/").body(body)).await }));
        for _ in 0..3000 {
            assert!(soon("the window", sender.send(Bytes::from_static(&[0; 20]))).await);
        }
    }
    shop.wait_in_flight("shop", 16).await;
    shop.scale(&[pod.address()]).await;
    for reply in join_all(calls).await {
        assert_eq!(reply.unwrap().text(), "60000");
    }
}

#[tokio::test]
async fn a_slow_download_gets_small_socket_buffers_and_still_arrives_whole() {
    let pod = Pod::serve(|_| ready(respond(200, vec![b'x'; 8 << 20])));
    let shop = limited("32Mi", shop(&[pod.address()], json!({}))).await;
    let get = "GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n";
    let mut clients = join_all((0..12).map(|_| RawClient::send(shop.proxy(), get))).await;
    for client in &mut clients {
        assert_eq!(client.read_status().await, 200);
    }
    let charged = async || shop.metrics().await.count("wakegate_memory_budget_bytes", &[("part", "sockets")]);
    eventually("the buffers to be charged", async || charged().await > 12 * 64_000).await;
    for mut client in clients {
        assert_eq!(client.read_to_end().await.len(), 8 << 20);
    }
    eventually("the charges to end", async || charged().await == 0).await;
}
