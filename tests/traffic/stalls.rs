//! A transfer that makes no progress ends. A stream that has nothing to send does not.

use std::future::{pending, ready};

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::rig::Wire;
use crate::shop::{HOST, Shop, assert_own_reply, shop};
use crate::support::{
    Body, Call, Connection, Object, Pod, RawClient, Wakegate, body_channel, next_data, read_head, respond, service,
    soon,
};

const LARGE: usize = 64 << 20;

async fn impatient(pod: &Pod, wire: Wire) -> Shop {
    let mut objects = shop(&[pod.address()], json!({}));
    objects[0] = service("shop").app_protocol(if wire == Wire::H2c { "kubernetes.io/h2c" } else { "http" });
    Shop::launch(Wakegate::interceptor().env("WAKEGATE_STALL_TIMEOUT", "500ms"), objects).await
}

fn endless() -> Body {
    let (sender, body) = body_channel();
    tokio::spawn(async move { while sender.send(Bytes::from_static(&[0; 16_384])).await {} });
    body
}

#[tokio::test]
async fn an_upload_that_the_pod_stops_reading_gets_504() {
    for wire in Wire::PLAIN {
        let pod = Pod::serve(async |request| {
            let _unread = request;
            pending().await
        });
        let shop = impatient(&pod, wire).await;
        let reply = Connection::h2c(shop.proxy()).await.send(Call::new("PUT", HOST, "/").body(endless())).await;
        assert_own_reply(&reply, 504);
        assert!(reply.text().contains("stopped reading"), "{wire:?}: {reply:?}");
        shop.wait_idle().await;
    }
}

#[tokio::test]
async fn a_download_that_the_client_stops_reading_ends_alone() {
    let pod = Pod::serve(|request| ready(respond(200, vec![0; if request.uri().path() == "/" { LARGE } else { 1 }])));
    let shop = impatient(&pod, Wire::Http1).await;
    let mut client = RawClient::send(shop.proxy(), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    assert_eq!(client.read_status().await, 200);
    shop.wait_idle().await;
    assert!(client.read_to_end().await.len() < LARGE);

    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 20).handshake::<_, Bytes>(stream);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut get = |path| client.send_request(Request::get(format!("http://shop.test{path}")).body(()).unwrap(), true);
    let _unread = get("/").unwrap().0.await.unwrap();
    shop.wait_idle().await;
    assert_eq!(get("/small").unwrap().0.await.unwrap().status(), 200, "the connection goes on");
}

#[tokio::test]
async fn a_body_that_stops_short_of_its_length_ends_in_either_direction() {
    let pod = Pod::raw(async |mut stream| {
        if read_head(&mut stream).await.unwrap().starts_with("GET") {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf").await.unwrap();
        }
        pending::<()>().await;
    });
    let shop = impatient(&pod, Wire::Http1).await;
    let reply = RawClient::send(shop.proxy(), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await.read_to_end().await;
    assert!(reply.ends_with("half"));
    shop.wait_recorded("504", 1).await;
    let upload = "PUT / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 10\r\n\r\nhalf";
    RawClient::send(shop.proxy(), upload).await.read_to_end().await;
    shop.wait_recorded("499", 1).await;
}

#[tokio::test]
async fn a_quiet_stream_outlasts_the_timeout() {
    for wire in Wire::PLAIN {
        let pod = Pod::start("a");
        let shop = impatient(&pod, wire).await;
        let (sender, body) = body_channel();
        assert!(sender.send(vec![1; 3000]).await);
        let mut client = Connection::plain(shop.proxy(), wire == Wire::H2c).await.unwrap();
        let mut echo = client.open(Call::new("POST", HOST, "/echo").body(body)).await.unwrap();
        assert_eq!(next_data(echo.body_mut()).await.unwrap().len(), 3000);
        shop.let_time_pass("1500ms").await;
        assert!(sender.send("again").await);
        assert_eq!(next_data(echo.body_mut()).await.unwrap(), "again");
    }
}

#[tokio::test]
async fn requests_that_are_still_held_when_the_drain_ends_get_503() {
    let shop = Shop::with_env(&[], &[("KEDA_HTTP_DRAIN_TIMEOUT", "2s")]).await;
    let over_http1 = shop.begin(Call::get(HOST, "/")).await;
    let mut connection = Connection::h2c(shop.proxy()).await;
    let over_http2 = tokio::spawn(async move { connection.send(Call::post(HOST, "/", "body")).await });
    shop.wait_in_flight("shop", 2).await;
    shop.terminate();
    for reply in [over_http1.await.unwrap(), over_http2.await.unwrap()] {
        assert_own_reply(&reply, 503);
        assert_eq!(reply.header("retry-after"), Some("1"));
    }
    assert_eq!(shop.exit().await.code(), Some(0));
}

#[tokio::test]
async fn the_process_waits_until_what_it_wrote_has_left_the_kernel() {
    // The proxy's socket takes all of this, and the client's only a little.
    const LENGTH: usize = 24_000;
    let pod = Pod::serve(|_| ready(respond(200, vec![b'x'; LENGTH])));
    let shop = Shop::with_env(&[pod.address()], &[("KEDA_HTTP_DRAIN_TIMEOUT", "0s")]).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(2048).unwrap();
    let mut client = socket.connect(shop.proxy()).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n").await.unwrap();
    shop.wait_recorded("200", 1).await;
    shop.terminate();
    shop.wait_log(&["draining"]).await;
    // Another process's timer is the clock, since this one takes no more requests.
    Shop::start(&[]).await.let_time_pass("2500ms").await;
    assert!(shop.is_running());
    soon("the head", read_head(&mut client)).await.unwrap();
    assert_eq!(soon("the body", tokio::io::copy(&mut client, &mut tokio::io::sink())).await.unwrap(), LENGTH as u64);
    assert_eq!(shop.exit().await.code(), Some(0));
}
