//! WebSockets and other upgrades.

use futures_util::{SinkExt, StreamExt};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::{COLD_START, HOST, Shop};
use crate::support::{Body, Object, Pod, RawClient, Stream, connect_tls, full, noise, read_head, respond, route, soon};

pub type Socket = WebSocketStream<Box<dyn Stream>>;

const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: own\r\n\r\n";
const SWITCHED: &str = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: own\r\n\r\n";

/// A pod's handler that echoes WebSocket messages.
pub fn echo_messages(request: Request<Incoming>) -> std::future::Ready<Response<Body>> {
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let io: Box<dyn Stream> = Box::new(io);
        let mut socket = Socket::from_raw_socket(io, Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            if message.is_binary() {
                socket.send(message).await.unwrap();
            }
        }
    });
    let response = Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept);
    std::future::ready(response.body(full("")).unwrap())
}

/// Opens a WebSocket to `host`, and tells whether it waited for a pod.
pub async fn open_socket(io: impl Stream, host: &str) -> (Socket, bool) {
    let io: Box<dyn Stream> = Box::new(io);
    let handshake = client_async(format!("ws://{host}/"), io);
    let (socket, response) = soon("the handshake", handshake).await.unwrap();
    (socket, response.headers()[COLD_START] == "true")
}

pub async fn assert_echoes(socket: &mut Socket) {
    let message = Message::binary(noise(100_000));
    socket.send(message.clone()).await.unwrap();
    assert!(soon("the echo", socket.next()).await.unwrap().unwrap() == message);
}

async fn dial(rig: &Rig) -> Box<dyn Stream> {
    if rig.front.is_tls() {
        let stream = connect_tls(rig.address(), HOST, rig.client_config());
        Box::new(stream.await.unwrap())
    } else {
        Box::new(TcpStream::connect(rig.address()).await.unwrap())
    }
}

#[tokio::test]
async fn a_websocket_opens_across_a_cold_start_and_counts_until_it_closes() {
    // A backend that would rather speak HTTP/2 must still be asked over HTTP/1.1.
    each_pairing(&Wire::HTTP1, &Wire::ALL, async |rig| {
        let pod = rig.pod().serve(echo_messages);
        let cold = open_socket(dial(rig).await, HOST);
        let (mut socket, waited) = rig.wake_for(1, &pod, cold).await;
        assert!(waited);
        assert_echoes(&mut socket).await;
        assert_eq!(rig.shop.in_flight("shop").await, 1);
        socket.close(None).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().is_close());
        drop(socket);
        rig.shop.wait_recorded("101", 1).await;
    })
    .await;
}

#[tokio::test]
async fn an_idle_websocket_outlives_the_header_timeouts_and_its_route() {
    let pod = Pod::serve(echo_messages);
    let shop = Shop::with_env(&[pod.address()], &[("WAKEGATE_HEADER_TIMEOUT", "1s")]).await;
    let spec = json!({"timeouts": {"responseHeader": "1s"}});
    shop.apply([route("shop").spec(spec)]).await;
    let stream = TcpStream::connect(shop.proxy()).await.unwrap();
    let (mut socket, _) = open_socket(stream, HOST).await;

    shop.let_time_pass("1500ms").await;
    assert_echoes(&mut socket).await;
    assert_eq!(shop.counts().await["Concurrency"], 1);

    shop.manifests.delete(&route("shop"));
    shop.scale(&[]).await;
    assert_echoes(&mut socket).await;
    drop(socket);
    shop.wait_idle().await;
}

#[tokio::test]
async fn any_protocol_is_tunnelled_with_its_early_bytes_and_a_half_close() {
    let pod = Pod::raw(async |mut stream| {
        let head = read_head(&mut stream).await.unwrap();
        assert!(head.to_lowercase().contains("upgrade: own"), "{head}");
        let greeting = format!("{SWITCHED}hello;");
        stream.write_all(greeting.as_bytes()).await.unwrap();
        let mut everything = Vec::new();
        stream.read_to_end(&mut everything).await.unwrap();
        stream.write_all(&everything).await.unwrap();
    });
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::send(shop.proxy(), format!("{UPGRADE}early;")).await;
    assert_eq!(client.read_status().await, 101);
    client.write("late").await;
    client.stream.shutdown().await.unwrap();
    assert_eq!(client.read_to_end().await, "hello;early;late");
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_tunnel_ends_when_its_pod_dies() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        stream.write_all(SWITCHED.as_bytes()).await.unwrap();
        read_head(&mut stream).await;
    });
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::send(shop.proxy(), UPGRADE).await;
    assert_eq!(client.read_status().await, 101);
    pod.kill().await;
    assert_eq!(client.read_to_end().await, "");
    drop(client);
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_declined_upgrade_opens_no_tunnel() {
    let pod = Pod::serve(async |_| respond(426, "no"));
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::send(shop.proxy(), UPGRADE).await;
    assert_eq!(client.read_status().await, 426);
    client.read_until("no").await;
    client.write("GET / HTTP/1.1\r\nHost: unknown.test\r\n\r\n").await;
    assert_eq!(client.read_status().await, 404);
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_switch_that_the_client_did_not_ask_for_is_a_bad_gateway() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        stream.write_all(SWITCHED.as_bytes()).await.unwrap();
        read_head(&mut stream).await;
    });
    let shop = Shop::start(&[pod.address()]).await;
    assert_eq!(shop.visit("/").await.status, 502);
    shop.wait_idle().await;
}

/// Inside such a tunnel, requests would be neither routed nor checked.
#[tokio::test]
async fn an_upgrade_to_h2c_is_not_passed_on() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::send(shop.proxy(), UPGRADE.replace("own", "h2c")).await;
    assert_eq!(client.read_status().await, 200);
    assert_eq!(pod.last_request().header("upgrade"), None);
}
