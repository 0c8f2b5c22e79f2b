//! Large bodies of known length behave like any other.

use std::future::ready;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::sync::mpsc;

use crate::rig::{Wire, each_pairing};
use crate::shop::{HOST, Shop};
use crate::support::{
    Call, Connection, Pod, RawClient, Reply, body_channel, next_data, noise, read_head, respond, soon,
};

const MIB: usize = 1 << 20;

/// Answers with the request's body, once it has all of it.
async fn mirror(request: http::Request<Incoming>) -> Response<crate::support::Body> {
    respond(200, request.into_body().collect().await.unwrap().to_bytes())
}

async fn expect_next(body: &mut Incoming, mut expected: &[u8]) {
    while !expected.is_empty() {
        let data = next_data(body).await.unwrap();
        expected = expected.strip_prefix(&data[..]).expect("the same bytes");
    }
}

#[tokio::test]
async fn they_arrive_whole_over_every_pairing() {
    each_pairing(&Wire::ALL, &Wire::ALL, async |rig| {
        let pod = rig.pod().serve(mirror);
        rig.shop.scale(&[pod.address()]).await;
        let mut client = rig.connect().await;
        let body = noise(MIB + 1);
        assert!(client.send(Call::post(HOST, "/", body.clone())).await.body == body);
    })
    .await;
}

#[tokio::test]
async fn both_connections_go_on_after_bodies_of_any_length() {
    let pod = Pod::serve(mirror);
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    let mut client = Connection::http1(shop.proxy()).await;
    let all = noise(9 * MIB);
    let lengths = [131_071, 131_072, 5, 131_073, MIB, 0, MIB + 1024, 8 * MIB, 263_168, 2000];
    for (start, length) in lengths.into_iter().enumerate() {
        let body = all.slice(start..start + length);
        assert!(client.send(Call::post(HOST, "/", body.clone())).await.body == body, "{length} bytes");
    }
    assert_eq!(pod.connections(), 1);
    shop.wait_recorded("200", lengths.len() as u64).await;
}

#[tokio::test]
async fn a_request_that_is_pipelined_behind_one_is_not_taken_for_its_body() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let head = format!("POST /first HTTP/1.1\r\nHost: shop.test\r\nContent-Length: {MIB}\r\n\r\n");
    let last = "GET /last HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n";
    let upload = [head.as_bytes(), &noise(MIB)].concat();
    let mut client = RawClient::send(shop.proxy(), [&upload, &upload, last.as_bytes()].concat()).await;
    assert_eq!(client.read_to_end().await.matches("HTTP/1.1 200").count(), 3);
    let seen = pod.requests();
    assert_eq!(seen.iter().map(|seen| &*seen.target).collect::<Vec<_>>(), ["/first", "/first", "/last"]);
    assert!(seen[2].header("x-forwarded-for").is_some());
}

#[tokio::test]
async fn each_piece_is_passed_on_at_once_in_both_directions_together() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let (whole, (sender, body)) = (noise(2 * MIB), body_channel());
    let call = Call::new("PUT", HOST, "/echo").header("content-length", &whole.len().to_string()).body(body);
    let mut client = Connection::http1(shop.proxy()).await;
    let mut response = client.open(call).await.unwrap();
    let mut rest = whole;
    for length in [1, 3000, 1, 400_000, 7, MIB].into_iter().chain([usize::MAX]) {
        let piece = rest.split_to(length.min(rest.len()));
        tokio::join!(sender.send(piece.clone()), expect_next(response.body_mut(), &piece));
    }
    assert_eq!(next_data(response.body_mut()).await, None);
}

#[tokio::test]
async fn slow_readers_on_one_worker_each_get_their_own_bytes() {
    const LENGTH: usize = 6 * MIB;
    let all = noise(LENGTH + 4);
    let source = all.clone();
    let pod = Pod::serve(move |request| {
        let start: usize = request.uri().path()[1..].parse().unwrap();
        ready(respond(200, source.slice(start..start + LENGTH)))
    });
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    let read = async |start: usize| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(8192).unwrap();
        let mut stream = socket.connect(shop.proxy()).await.unwrap();
        // The older version, whose connection ends with the body.
        stream.write_all(format!("GET /{start} HTTP/1.0\r\nHost: shop.test\r\n\r\n").as_bytes()).await.unwrap();
        read_head(&mut stream).await.unwrap();
        let mut body = Vec::new();
        soon("the body", stream.read_to_end(&mut body)).await.unwrap();
        assert!(body == all[start..start + LENGTH]);
    };
    join_all((0..4).map(read)).await;
}

#[derive(Debug)]
enum Cut {
    PodDies,
    ClientCloses,
    ClientResets,
    Deadline,
}

#[tokio::test]
async fn a_response_that_is_cut_ends_on_both_sides_and_is_recorded() {
    for (cut, code) in
        [(Cut::PodDies, "502"), (Cut::ClientCloses, "499"), (Cut::ClientResets, "499"), (Cut::Deadline, "504")]
    {
        let (ends, mut closed) = mpsc::unbounded_channel();
        let pod = Pod::raw(move |mut stream| {
            let ends = ends.clone();
            async move {
                read_head(&mut stream).await;
                let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 2 * MIB);
                stream.write_all(&[head.as_bytes(), &vec![b'x'; MIB], b"half"].concat()).await.unwrap();
                ends.send(read_head(&mut stream).await).unwrap();
            }
        });
        let timeouts = if matches!(cut, Cut::Deadline) { json!({"request": "3s"}) } else { json!({}) };
        let shop = Shop::with_route(&[pod.address()], json!({"timeouts": timeouts})).await;
        let mut client = RawClient::send(shop.proxy(), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
        soon("the head", read_head(&mut client.stream)).await.unwrap();
        let mut half = vec![0; MIB + 4];
        soon("the first half", client.stream.read_exact(&mut half)).await.unwrap();
        assert!(half.ends_with(b"xhalf"));

        if matches!(cut, Cut::ClientResets) {
            SockRef::from(&client.stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
        }
        match cut {
            Cut::PodDies => pod.kill().await,
            Cut::Deadline => assert_eq!(soon("the pod's close", closed.recv()).await, Some(None)),
            Cut::ClientCloses | Cut::ClientResets => {
                drop(client);
                assert_eq!(soon("the pod's close", closed.recv()).await, Some(None));
                shop.wait_recorded(code, 1).await;
                continue;
            }
        }
        assert_eq!(client.read_to_end().await, "", "{cut:?}");
        shop.wait_recorded(code, 1).await;
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_is_an_error_at_the_pod() {
    let (bodies, mut arrived) = mpsc::unbounded_channel();
    let pod = Pod::serve(move |request| {
        bodies.send(request.into_body()).unwrap();
        std::future::pending()
    });
    let shop = Shop::start(&[pod.address()]).await;
    let head = format!("POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: {}\r\n\r\n", 2 * MIB);
    let (mut client, half) = (RawClient::send(shop.proxy(), head).await, noise(MIB));
    let mut body = soon("the request", arrived.recv()).await.unwrap();
    tokio::join!(client.write(&half), expect_next(&mut body, &half));
    drop(client);
    assert!(soon("its end", body.frame()).await.unwrap().is_err());
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_pod_that_refuses_an_upload_halfway_is_heard() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        stream.read_exact(&mut vec![0; MIB]).await.unwrap();
        stream.write_all(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 2\r\n\r\nno").await.unwrap();
    });
    let shop = Shop::start(&[pod.address()]).await;
    let Reply { status, body, .. } = Call::post(HOST, "/", Bytes::from(vec![1; 32 * MIB])).send(shop.proxy()).await;
    assert_eq!((status, &body[..]), (413, &b"no"[..]));
    shop.wait_idle().await;
}

#[tokio::test]
async fn uploads_that_are_only_announced_leave_the_budget_to_others() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("WAKEGATE_MEMORY_LIMIT", "32Mi")]).await;
    let head = format!("POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: {MIB}\r\n\r\n");
    let _silent = join_all((0..30).map(|_| RawClient::send(shop.proxy(), &head))).await;
    pod.wait_requests(30).await;
    assert_eq!(Call::post(HOST, "/", noise(MIB)).send(shop.proxy()).await.text(), "a");
}
