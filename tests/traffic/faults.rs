//! Pods that refuse, die, stall or talk nonsense.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::Reason;
use h2::server::SendResponse;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::{COLD_START, HOST, Shop, assert_own_reply};
use crate::support::{
    Call, Connection, Object, Pod, Reply, body_channel, eventually, eventually_within, full, next_data, noise,
    pod_address, read_head, respond, route,
};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A pod that answers `replies` requests on each connection, and hangs up on reading the next.
/// Also returns the first line of every request it has read.
fn pod_that_hangs_up_after(replies: usize) -> (Pod, Arc<Mutex<Vec<String>>>) {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let log = lines.clone();
    let pod = Pod::raw(move |mut stream| {
        let log = log.clone();
        async move {
            for served in 0..=replies {
                let Some(head) = read_head(&mut stream).await else {
                    return;
                };
                log.lock().push(head.lines().next().unwrap().to_owned());
                if served < replies {
                    stream.write_all(OK).await.unwrap();
                }
            }
        }
    });
    (pod, lines)
}

#[tokio::test]
async fn with_one_of_two_pods_dead_every_request_succeeds_once() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod_address(), pod.address()]).await;
    for number in 0..40 {
        let body = number.to_string();
        let reply = shop.send(Call::post(HOST, "/echo", body.clone())).await;
        assert_eq!(reply.text(), body);
    }
    assert_eq!(pod.requests().len(), 40);
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_request_is_held_again_when_its_refusing_pod_is_removed() {
    each_pairing(&[Wire::Http1], &Wire::ALL, async |rig| {
        let shop = &rig.shop;
        shop.scale(&[pod_address()]).await;
        let request = shop.begin(Call::post(HOST, "/echo", "kept")).await;
        shop.scale(&[]).await;
        eventually("the request to be held", async || {
            shop.metrics().await.count("wakegate_route_held_requests", &[]) == 1
        })
        .await;
        let pod = rig.pod().start("a");
        shop.scale(&[pod.address()]).await;
        let reply = request.await.unwrap();
        assert_eq!(reply.text(), "kept");
        assert_eq!(reply.header(COLD_START), Some("true"));
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_never_completes_a_dial_is_given_up_for_another() {
    // With its backlog full, a listener ignores further connections, as a lost node does.
    let (deaf, socket) = (pod_address(), tokio::net::TcpSocket::new_v4().unwrap());
    socket.bind(deaf).unwrap();
    let _listener = socket.listen(0).unwrap();
    let _filler = TcpStream::connect(deaf).await.unwrap();

    let pod = Pod::start("a");
    let shop = Shop::with_env(&[deaf], &[("KEDA_HTTP_CONNECT_TIMEOUT", "100ms")]).await;
    let request = shop.begin(Call::post(HOST, "/echo", "kept")).await;
    shop.scale(&[deaf, pod.address()]).await;
    assert_eq!(request.await.unwrap().text(), "kept");
    shop.wait_idle().await;
}

#[tokio::test]
async fn when_a_reused_connection_dies_a_get_is_retried_and_a_post_is_not() {
    let (pod, lines) = pod_that_hangs_up_after(1);
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    let times_seen = |line: &str| lines.lock().iter().filter(|seen| *seen == line).count();
    let cases = [("GET", "", 200, 2), ("POST", "", 502, 1), ("POST", "x", 502, 1)];
    for (case, (method, body, status, deliveries)) in cases.into_iter().enumerate() {
        assert_eq!(shop.visit("/warm").await.text(), "ok");
        shop.wait_idle().await;
        let call = Call::new(method, HOST, &format!("/{case}")).body(full(body));
        assert_eq!(shop.send(call).await.status, status, "{method}");
        assert_eq!(times_seen(&format!("{method} /{case} HTTP/1.1")), deliveries);
    }
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_request_that_kills_a_new_connection_is_not_sent_again() {
    let (pod, lines) = pod_that_hangs_up_after(0);
    let shop = Shop::start(&[pod.address()]).await;
    assert_own_reply(&shop.visit("/").await, 502);
    assert_eq!(lines.lock().len(), 1);
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_post_is_not_lost_to_a_connection_that_died_while_idle() {
    each_pairing(&[Wire::Http1], &Wire::ALL, async |rig| {
        let shop = &rig.shop;
        let old = rig.pod().start("old");
        let address = old.address();
        shop.scale(&[address]).await;
        // One client connection stays with one worker, and so with one pool.
        let mut client = rig.connect().await;
        assert_eq!(client.send(Call::post(HOST, "/", "x")).await.text(), "old");
        old.kill().await;
        shop.apply([]).await;
        let _new = rig.pod().at(address).start("new");
        assert_eq!(client.send(Call::post(HOST, "/", "x")).await.text(), "new");
    })
    .await;
}

#[tokio::test]
async fn a_request_already_written_to_a_pod_that_dies_gets_502() {
    each_pairing(&[Wire::Http1], &Wire::ALL, async |rig| {
        let (doomed, other) = (rig.pod().start("doomed"), rig.pod().start("other"));
        rig.shop.scale(&[doomed.address()]).await;
        let request = rig.shop.begin(Call::post(HOST, "/wait", "x")).await;
        doomed.wait_requests(1).await;
        rig.shop.scale(&[doomed.address(), other.address()]).await;
        doomed.kill().await;
        assert_own_reply(&request.await.unwrap(), 502);
        assert!(other.requests().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_removed_pod_finishes_its_requests_and_then_loses_its_connections() {
    each_pairing(&[Wire::Http1], &Wire::PLAIN, async |rig| {
        let shop = &rig.shop;
        let before_they_expire = Duration::from_secs(30);
        let (old, new) = (Pod::start("old"), Pod::start("new"));
        shop.scale(&[old.address()]).await;
        let running = shop.begin(Call::get(HOST, "/wait")).await;
        old.wait_requests(1).await;
        for _ in 0..4 {
            assert_eq!(shop.visit("/").await.text(), "old");
        }
        shop.scale(&[new.address()]).await;
        eventually_within(before_they_expire, "idle connections to close", async || old.open_connections() == 1).await;
        assert_eq!(shop.visit("/").await.text(), "new");
        old.release();
        assert_eq!(running.await.unwrap().text(), "old");
        eventually_within(before_they_expire, "the last connection to close", async || old.open_connections() == 0)
            .await;
    })
    .await;
}

#[tokio::test]
async fn a_released_crowd_reuses_connections_instead_of_opening_one_each() {
    const CROWD: usize = 400;
    let pod = Pod::start("a");
    let shop = Shop::with_one_worker(&[]).await;
    let crowd: Vec<_> = (0..CROWD).map(|_| tokio::spawn(shop.visit("/"))).collect();
    shop.wait_in_flight("shop", CROWD as u64).await;
    let woken = Instant::now();
    shop.scale(&[pod.address()]).await;
    for reply in join_all(crowd).await {
        assert_eq!(reply.unwrap().text(), "a");
    }
    // A new pod has room for 32, and for one more every 2 ms at most, so a slow machine may open more.
    let room = 32 + woken.elapsed().as_millis() as usize / 2;
    let on_their_way_back_to_the_pool = 32;
    assert!(pod.connections() <= room + on_their_way_back_to_the_pool, "{} for {room}", pod.connections());
    shop.wait_idle().await;
}

#[tokio::test]
async fn nonsense_from_a_backend_is_a_bad_gateway() {
    for nonsense in [
        "SSH-2.0-OpenSSH\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nBad\0Name: x\r\n\r\n",
    ] {
        let pod = Pod::raw(move |mut stream| async move {
            read_head(&mut stream).await;
            let _ = stream.write_all(nonsense.as_bytes()).await;
        });
        let shop = Shop::start(&[pod.address()]).await;
        assert_own_reply(&shop.visit("/").await, 502);
        shop.wait_idle().await;
    }
}

#[tokio::test]
async fn surplus_bytes_from_a_backend_never_answer_the_next_request() {
    let pod = Pod::raw(async |mut stream| {
        while read_head(&mut stream).await.is_some() {
            let surplus = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nbad";
            let _ = stream.write_all(&[OK, surplus].concat()).await;
        }
    });
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    for _ in 0..5 {
        assert_eq!(shop.visit("/").await.text(), "ok");
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_ends_is_relayed() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        let refusal = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n";
        stream.write_all(refusal.as_bytes()).await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    });
    let shop = Shop::start(&[pod.address()]).await;
    for http2 in [false, true] {
        let (sender, body) = body_channel();
        sender.send(noise(1000)).await;
        let mut client = Connection::plain(shop.proxy(), http2).await.unwrap();
        let reply = client.send(Call::new("PUT", HOST, "/").body(body)).await;
        assert_eq!(reply.status, 413);
    }
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_backends_own_errors_pass_unchanged_and_are_not_retried() {
    let pod = Pod::serve(async |_| respond(503, "busy"));
    let shop = Shop::start(&[pod.address()]).await;
    let reply = shop.visit("/").await;
    assert_eq!((reply.status, reply.text()), (503, "busy"));
    assert_eq!(reply.header("proxy-status"), None);
    assert_eq!(pod.requests().len(), 1);
}

#[tokio::test]
async fn a_silent_backend_gives_504_by_either_timeout() {
    let pod = Pod::start("a");
    let pods = [pod.address()];
    for shop in [
        Shop::with_route(&pods, json!({"timeouts": {"responseHeader": "100ms"}})).await,
        Shop::with_route(&pods, json!({"timeouts": {"request": "100ms"}})).await,
        Shop::with_env(&pods, &[("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "100ms")]).await,
    ] {
        assert_own_reply(&shop.visit("/wait").await, 504);
        shop.wait_idle().await;
    }
}

#[tokio::test]
async fn a_silent_backend_gives_504_on_a_connection_that_another_client_has_used() {
    let pod = Pod::start("a");
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    shop.apply(crate::shop::shop(&[pod.address()], json!({"timeouts": {"responseHeader": "300ms"}}))).await;
    // An upload that outlasts the response's head leaves the backend's connection with a task of its own.
    for after_upload in [false, true] {
        eventually("a response in time", async || (shop.visit("/").await.status == 200).then_some(())).await;
        if after_upload {
            let (sender, body) = body_channel();
            let mut client = Connection::http1(shop.proxy()).await;
            let response = client.open(Call::new("POST", HOST, "/echo").body(body)).await.unwrap();
            drop(sender);
            assert_eq!(Reply::read(response).await.unwrap().status, 200);
        }
        let connections = pod.connections();
        // Over HTTP/2, where no other timer wakes the request.
        assert_own_reply(&Connection::h2c(shop.proxy()).await.send(Call::get(HOST, "/wait")).await, 504);
        assert_eq!(pod.connections(), connections);
    }
}

#[tokio::test]
async fn the_request_timeout_cuts_a_body_and_the_response_header_timeout_does_not() {
    let pod = Pod::serve(async |_| {
        let (sender, body) = body_channel();
        tokio::spawn(async move {
            sender.send("begun").await;
            sender.closed().await;
        });
        Response::new(body)
    });
    let open = async |shop: &Shop| {
        let mut client = Connection::http1(shop.proxy()).await;
        let mut response = client.open(Call::get(HOST, "/")).await.unwrap();
        assert_eq!(next_data(response.body_mut()).await.unwrap(), "begun");
        response
    };
    let pods = [pod.address()];
    let lenient = Shop::with_route(&pods, json!({"timeouts": {"responseHeader": "1s"}})).await;
    let strict = Shop::with_route(&pods, json!({"timeouts": {"request": "1500ms"}})).await;
    let _still_open = open(&lenient).await;
    assert!(Reply::read(open(&strict).await).await.is_err());
    strict.wait_idle().await;
    assert_eq!(lenient.in_flight("shop").await, 1);
}

#[tokio::test]
async fn a_slow_upload_is_not_charged_to_the_response_header_timeout() {
    let pod = Pod::start("a");
    let timeouts = json!({"timeouts": {"responseHeader": "1s"}});
    let shop = Shop::with_route(&[pod.address()], timeouts).await;
    let (sender, body) = body_channel();
    sender.send("begun").await;
    let upload = shop.begin(Call::new("PUT", HOST, "/").body(body)).await;
    pod.wait_requests(1).await;
    assert_eq!(shop.visit("/wait").await.status, 504);
    drop(sender);
    assert_eq!(upload.await.unwrap().text(), "a");
}

#[tokio::test]
async fn the_request_timeout_also_ends_a_response_that_its_client_does_not_read() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let pod = Pod::serve(async |_| {
            let (sender, body) = body_channel();
            let piece = noise(1 << 18);
            tokio::spawn(async move { while sender.send(piece.clone()).await {} });
            Response::new(body)
        });
        rig.shop.manifests.apply([route("shop").spec(json!({"timeouts": {"request": "3s"}}))]);
        rig.shop.scale(&[pod.address()]).await;
        let unread = rig.connect().await.open(Call::get(HOST, "/")).await.unwrap();
        assert_eq!(unread.status(), 200);
        rig.shop.wait_idle().await;
    })
    .await;
}

/// An h2c pod that reads each request whole. It treats the first as `first` says, and echoes the others.
fn h2c_pod(
    first: fn(&mut h2::server::Connection<TcpStream, Bytes>, &mut SendResponse<Bytes>),
) -> (Pod, Arc<AtomicUsize>) {
    let read = Arc::new(AtomicUsize::new(0));
    let count = read.clone();
    let pod = Pod::raw(move |stream| {
        let count = count.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((mut request, mut reply))) = connection.accept().await {
                let body = tokio::select! {
                    biased;
                    body = request.body_mut().data() => body.unwrap().unwrap(),
                    _ = connection.accept() => request.body_mut().data().await.unwrap().unwrap(),
                };
                if count.fetch_add(1, Ordering::SeqCst) == 0 {
                    first(&mut connection, &mut reply);
                } else {
                    reply.send_response(Response::new(()), false).unwrap().send_data(body, true).unwrap();
                }
            }
        }
    });
    (pod, read)
}

#[tokio::test]
async fn an_http2_post_is_sent_again_only_if_the_backend_disowned_it() {
    let rig = Rig::start(Wire::Http1, Wire::H2c).await;
    for ((pod, read), status, deliveries) in [
        (h2c_pod(|_, reply| reply.send_reset(Reason::REFUSED_STREAM)), 200, 2),
        (h2c_pod(|_, reply| reply.send_reset(Reason::INTERNAL_ERROR)), 502, 1),
        (h2c_pod(|_, reply| reply.send_reset(Reason::NO_ERROR)), 502, 1),
        // These GOAWAYs count the stream as begun.
        (h2c_pod(|connection, _| connection.abrupt_shutdown(Reason::NO_ERROR)), 502, 1),
        (h2c_pod(|connection, _| connection.abrupt_shutdown(Reason::INTERNAL_ERROR)), 502, 1),
    ] {
        rig.shop.scale(&[pod.address()]).await;
        let reply = rig.shop.send(Call::post(HOST, "/", "x")).await;
        assert_eq!((reply.status, read.load(Ordering::SeqCst)), (status, deliveries), "{reply:?}");
        assert!(status != 200 || reply.text() == "x");
    }
    rig.shop.wait_idle().await;
}

#[tokio::test]
async fn an_upload_that_a_pod_never_reads_ends_with_its_request() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let pod = Pod::serve(async |request| {
            let (sender, body) = body_channel();
            tokio::spawn(async move {
                sender.closed().await;
                drop(request);
            });
            Response::new(body)
        });
        rig.shop.manifests.apply([route("shop").spec(json!({"timeouts": {"request": "2s"}}))]);
        rig.shop.scale(&[pod.address()]).await;
        let (upload, body) = body_channel();
        let piece = noise(1 << 18);
        let uploading = tokio::spawn(async move { while upload.send(piece.clone()).await {} });
        let mut client = rig.connect().await;
        let response = client.open(Call::new("POST", HOST, "/").body(body)).await.unwrap();
        rig.shop.wait_idle().await;
        uploading.abort();
        drop((response, client));
        let is_gone = async || rig.shop.metrics().await.count("wakegate_connections", &[]) == 0;
        crate::support::eventually("the client's connection to be let go", is_gone).await;
    })
    .await;
}
