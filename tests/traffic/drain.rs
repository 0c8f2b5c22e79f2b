//! What happens to traffic after SIGTERM.

use futures_util::StreamExt;
use tokio::net::TcpStream;

use crate::shop::{HOST, Shop};
use crate::support::{Call, Connection, Pod, RawClient, Wakegate, endpoint_slice, eventually, fetch, soon, workload};
use crate::upgrades::{Socket, assert_echoes, echo_messages, open_socket};

/// A `shop` on `pod`, and an open WebSocket to the workload `chat`.
async fn with_socket(pod: &Pod, drain_timeout: &str) -> (Shop, Pod, Socket) {
    let chat = Pod::serve(echo_messages);
    let launch = Wakegate::interceptor().env("KEDA_HTTP_DRAIN_TIMEOUT", drain_timeout);
    let objects = [workload("shop", &[pod.address()]), workload("chat", &[chat.address()])];
    let shop = Shop::launch(launch, objects.concat()).await;
    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let (socket, _) = open_socket(stream, "chat.test").await;
    (shop, chat, socket)
}

async fn wait_listener_closed(shop: &Shop) {
    eventually("the listener to close", async || TcpStream::connect(shop.proxy()).await.is_err()).await;
}

#[tokio::test]
async fn during_the_shutdown_delay_it_is_unready_and_still_takes_connections() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("KEDA_HTTP_SHUTDOWN_DELAY", "1h")]).await;
    shop.terminate();
    eventually("unreadiness", async || fetch(shop.admin(), "/readyz").await.status == 503).await;
    assert_eq!(fetch(shop.admin(), "/livez").await.status, 200);
    assert_eq!(shop.visit("/").await.text(), "a");
    let balancer = Call::get("unknown.test", "/").header("user-agent", "GoogleHC/1.0");
    assert_eq!(shop.send(balancer).await.status, 503);
}

#[tokio::test]
async fn requests_and_websockets_finish_and_are_counted_to_the_end() {
    let pod = Pod::start("a");
    let (shop, _chat, mut socket) = with_socket(&pod, "0s").await;
    let request = shop.begin(Call::get(HOST, "/wait")).await;
    shop.terminate();
    wait_listener_closed(&shop).await;
    assert_eq!(shop.counts().await["Concurrency"], 1);

    pod.release();
    let reply = request.await.unwrap();
    assert_eq!(reply.text(), "a");
    shop.wait_in_flight("shop", 0).await;
    assert_echoes(&mut socket).await;
    assert_eq!(shop.queue().await["default/chat"]["Concurrency"], 1);
    drop(socket);
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn the_drain_timeout_ends_what_is_left() {
    let pod = Pod::start("a");
    let (shop, _chat, mut socket) = with_socket(&pod, "300ms").await;
    let mut client = Connection::http1(shop.proxy()).await;
    let terminate = async {
        pod.wait_requests(1).await;
        shop.terminate();
    };
    let (cut, ()) = tokio::join!(client.try_send(Call::get(HOST, "/wait")), terminate);
    assert!(!cut.is_ok_and(|reply| reply.status == 200));
    assert!(!matches!(soon("the end", socket.next()).await, Some(Ok(_))));
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn a_request_held_at_sigterm_is_still_served_by_a_wake() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[], &[("KEDA_HTTP_DRAIN_TIMEOUT", "0s")]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.terminate();
    wait_listener_closed(&shop).await;
    shop.manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    let reply = held.await.unwrap();
    assert_eq!(reply.text(), "a");
    assert_eq!(reply.header("connection"), Some("close"));
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn http2_clients_get_goaway_and_keep_their_open_streams() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("KEDA_HTTP_DRAIN_TIMEOUT", "0s")]).await;
    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get("http://shop.test/wait").body(());
    let (response, _) = client.send_request(request.unwrap(), true).unwrap();
    pod.wait_requests(1).await;

    shop.terminate();
    let refusal = eventually("GOAWAY", async || client.clone().ready().await.err()).await;
    assert!(refusal.is_go_away(), "{refusal}");
    assert_eq!(refusal.reason(), Some(h2::Reason::NO_ERROR));
    pod.release();
    assert_eq!(soon("the response", response).await.unwrap().status(), 200);
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn frames_that_cross_the_last_goaway_draw_no_reset() {
    const PING_HEAD: &str = "\0\0\x08\x06\0\0\0\0\0";
    let shop = Shop::with_env(&[], &[("KEDA_HTTP_DRAIN_TIMEOUT", "0s")]).await;
    let mut client = RawClient::send(shop.proxy(), "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    let settings_acknowledged = "\0\0\0\x04\x01\0\0\0\0";
    client.read_until(settings_acknowledged).await;
    shop.terminate();
    client.read_until(PING_HEAD).await;
    let payload = client.read_bytes(8).await;
    client.write([&b"\0\0\x08\x06\x01\0\0\0\0"[..], &payload].concat()).await;
    client.assert_ends_without_a_reset().await;
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn a_request_pipelined_behind_the_last_response_draws_no_reset() {
    let pod = Pod::start("a");
    let shop = Shop::with_env(&[pod.address()], &[("KEDA_HTTP_DRAIN_TIMEOUT", "0s")]).await;
    let mut client = RawClient::send(shop.proxy(), "GET /wait HTTP/1.1\r\nhost: shop.test\r\n\r\n").await;
    pod.wait_requests(1).await;
    shop.terminate();
    wait_listener_closed(&shop).await;
    pod.release();
    assert_eq!(client.read_status().await, 200);
    client.assert_ends_without_a_reset().await;
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn idle_and_silent_connections_do_not_hold_up_the_exit() {
    let pod = Pod::start("a");
    let unbounded = [("KEDA_HTTP_DRAIN_TIMEOUT", "0s"), ("WAKEGATE_HEADER_TIMEOUT", "1h")];
    let shop = Shop::with_env(&[pod.address()], &unbounded).await;
    let _silent = RawClient::connect(shop.proxy()).await;
    let mut idle = Vec::new();
    for http2 in [false, true] {
        let mut client = Connection::plain(shop.proxy(), http2).await.unwrap();
        client.send(Call::get(HOST, "/")).await;
        idle.push(client);
    }
    shop.terminate();
    assert_eq!(shop.exit().await.code(), Some(0));
}
